//! The calls that `--call` takes, such as `getenv("HOME")`.

use std::str::FromStr;

use anyhow::anyhow;
use regraft::internal::{queries, signal_name};
use regraft::live::{ExitStatus, Process, Protection};
use regraft::{ErrorKind, ProcessAddress, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// As it was written.
    pub text: String,
    name: String,
    arguments: Vec<Argument>,
}

#[derive(Clone, Debug, PartialEq)]
enum Argument {
    Number(u64),
    Text(String),
}

impl FromStr for Call {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let usage = || r#"expected a call such as 'lookup(7, 0x10, "text")', with at most six arguments"#.to_owned();
        let (name, rest) = text.split_once('(').unwrap_or((text, ")"));
        let (mut rest, mut arguments) = (rest.trim_end().strip_suffix(')').ok_or_else(usage)?.trim(), Vec::new());
        while !rest.is_empty() {
            let (argument, after) = argument(rest).filter(|_| arguments.len() < 6).ok_or_else(usage)?;
            arguments.push(argument);
            let after = after.trim_start();
            rest = if after.is_empty() { after } else { after.strip_prefix(',').ok_or_else(usage)?.trim_start() };
        }
        let name = Some(name.trim()).filter(|name| !name.is_empty()).ok_or_else(usage)?;
        Ok(Self { text: text.to_owned(), name: name.to_owned(), arguments })
    }
}

/// Also gives what follows it. Text is as in JSON.
fn argument(text: &str) -> Option<(Argument, &str)> {
    if text.starts_with('"') {
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        let value = values.next()?.ok()?;
        return Some((Argument::Text(value), &text[values.byte_offset()..]));
    }
    let (digits, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
    Some((Argument::Number(number(digits.trim())?), rest))
}

fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok().or_else(|| text.parse::<i64>().ok().map(i64::cast_unsigned)),
    }
}

impl Call {
    /// Makes it in a copy, and describes the result.
    pub fn make(&self, copy: &Process) -> anyhow::Result<String> {
        let procedure = self.procedure(copy)?;
        let value = |argument: &Argument| match argument {
            Argument::Number(number) => Ok(*number),
            Argument::Text(text) => {
                let address = copy.allocate(text.len() as u64 + 1, Protection::ReadWrite)?.address();
                copy.write(address, text.as_bytes()).map(|()| address.0)
            }
        };
        let arguments = self.arguments.iter().map(value).collect::<Result<Vec<_>>>()?;
        let result = match copy.call(procedure, &arguments) {
            // At worst, only the copy deadlocks.
            Err(error) if error.kind() == ErrorKind::Busy => copy.call_lock_free(procedure, &arguments),
            other => other,
        };
        let result = result.map_err(|error| match copy.exit_status() {
            Ok(Some(ExitStatus::Exited(status))) => anyhow!("the copy exited with {status} in {}", self.text),
            Ok(Some(ExitStatus::Killed(signal))) => {
                anyhow!("the copy died of {} in {}", signal_name(signal), self.text)
            }
            _ => anyhow!(error).context(format!("{} failed", self.text)),
        })?;
        let text = text_at(copy, ProcessAddress(result)).map(|text| format!(" {text:?}")).unwrap_or_default();
        Ok(format!("{} ({result:#x}){text}", result.cast_signed()))
    }

    /// An address, an export, or any symbol.
    fn procedure(&self, copy: &Process) -> Result<ProcessAddress> {
        number(&self.name).map_or_else(|| queries::procedure_named(copy, &self.name), |it| Ok(ProcessAddress(it)))
    }
}

/// The start of the text that a result points to, if it does.
fn text_at(copy: &Process, address: ProcessAddress) -> Option<String> {
    let bytes =
        copy.read(address, 200).or_else(|_| copy.read(address, (4096 - address.0 % 4096).min(200) as usize)).ok()?;
    let text = str::from_utf8(bytes.split(|&byte| byte == 0).next()?).ok()?;
    (!text.is_empty() && text.chars().all(|letter| !letter.is_control() || letter.is_whitespace()))
        .then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_numbers_or_text_that_may_hold_anything() {
        let call: Call = r#" find (-1, "a, \"b\")" ,0x10) "#.parse().unwrap();
        assert_eq!(call.name, "find");
        assert_eq!(
            call.arguments,
            [Argument::Number(u64::MAX), Argument::Text(r#"a, "b")"#.into()), Argument::Number(16)]
        );
        assert_eq!("bare".parse::<Call>().unwrap().arguments, []);
        for text in ["", "(1)", "f(", "f(x)", "f(1 2)", "f(,)", r#"f("a)"#, "f(1,2,3,4,5,6,7)"] {
            assert!(text.parse::<Call>().is_err(), "{text}");
        }
    }
}
