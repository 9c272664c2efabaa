//! The command that starts `regraft serve` on another machine.

use std::process::Command;

use crate::error::{Error, ErrorKind, Result};

/// How to reach another [`System`](super::System).
///
/// ```no_run
/// # use regraft::live::{System, Transport};
/// let web = System::connect(&Transport::ssh("ops@web1"))?;
/// let pod = System::connect(&Transport::command(["kubectl", "exec", "-i", "web", "--"]).remote_command("/tmp/regraft"))?;
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Transport {
    way: Way,
    remote_command: String,
}

#[derive(Clone, Debug)]
enum Way {
    Ssh(String),
    Command(Vec<String>),
}

impl Transport {
    /// The user's own `ssh`, with their configuration, to `HOST` or `USER@HOST`.
    pub fn ssh(host: impl Into<String>) -> Self {
        Self::new(Way::Ssh(host.into()))
    }

    /// Any program and arguments that run the words appended to them, and pass their standard streams through.
    pub fn command(words: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(Way::Command(words.into_iter().map(Into::into).collect()))
    }

    fn new(way: Way) -> Self {
        Self { way, remote_command: "regraft".to_owned() }
    }

    /// Names the far binary, in place of the `regraft` in the far `PATH`. Any tool's binary will do.
    #[must_use]
    pub fn remote_command(self, path: impl Into<String>) -> Self {
        Self { remote_command: path.into(), ..self }
    }

    pub(crate) fn name(&self) -> String {
        match &self.way {
            Way::Ssh(host) => host.clone(),
            Way::Command(words) => words.join(" "),
        }
    }

    pub(crate) fn to_command(&self) -> Result<Command> {
        let refusal = |cause: String| Error::new(ErrorKind::Link, cause);
        let mut command;
        match &self.way {
            Way::Ssh(host) => {
                // A `ProxyCommand` in the user's configuration hands the name to a shell.
                let is_plain = |letter: char| letter.is_alphanumeric() || "._-@:/[]%+".contains(letter);
                if host.is_empty() || !host.chars().all(is_plain) || host.split('@').any(|part| part.starts_with('-')) {
                    return Err(refusal(format!("{host:?} is not a host name")));
                }
                // The far side's shell reads the command.
                let path = shlex::try_quote(&self.remote_command).map_err(|error| refusal(error.to_string()))?;
                command = Command::new("ssh");
                command.args(["-T", "--", host, &path]);
            }
            Way::Command(words) => {
                command = Command::new(words.first().ok_or_else(|| refusal("the transport has no command".into()))?);
                command.args(&words[1..]).arg(&self.remote_command);
            }
        }
        command.arg("serve");
        Ok(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_is_never_an_option_and_never_reaches_a_shell() {
        for host in ["-oProxyCommand=x", "a@-x", "a b", "a;b", "$(a)", "`a`", ""] {
            assert!(Transport::ssh(host).to_command().is_err(), "{host}");
        }
        let command = Transport::ssh("ops@web-1.example").remote_command("/my tools/regraft").to_command().unwrap();
        assert!(command.get_args().eq(["-T", "--", "ops@web-1.example", "'/my tools/regraft'", "serve"]));
    }
}
