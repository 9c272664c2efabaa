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
    /// For `ssh`, only the host.
    words: Vec<String>,
    is_ssh: bool,
    remote_command: String,
}

impl Transport {
    /// The user's own `ssh`, with their configuration, to `HOST` or `USER@HOST`.
    pub fn ssh(host: impl Into<String>) -> Self {
        Self { is_ssh: true, ..Self::command([host]) }
    }

    /// Any program and arguments that run the words appended to them, and pass their standard streams through.
    pub fn command(words: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { words: words.into_iter().map(Into::into).collect(), is_ssh: false, remote_command: "regraft".into() }
    }

    /// Names the far binary, in place of the `regraft` in the far `PATH`. Any tool's binary will do.
    #[must_use]
    pub fn remote_command(self, path: impl Into<String>) -> Self {
        Self { remote_command: path.into(), ..self }
    }

    pub(crate) fn name(&self) -> String {
        self.words.join(" ")
    }

    pub(crate) fn to_command(&self) -> Result<Command> {
        let refusal = |cause: String| Error::new(ErrorKind::Link, cause);
        let (first, rest) = self.words.split_first().ok_or_else(|| refusal("the transport has no command".into()))?;
        let mut command = Command::new(if self.is_ssh { "ssh" } else { first });
        if self.is_ssh {
            // A `ProxyCommand` in the user's configuration hands the name to a shell.
            let is_plain = |letter: char| letter.is_alphanumeric() || "._-@:/[]%+".contains(letter);
            if first.is_empty() || !first.chars().all(is_plain) || first.split('@').any(|part| part.starts_with('-')) {
                return Err(refusal(format!("{first:?} is not a host name")));
            }
            // The far side's shell reads the command.
            let path = shlex::try_quote(&self.remote_command).map_err(|error| refusal(error.to_string()))?;
            command.args(["-T", "--", first, &path]);
        } else {
            command.args(rest).arg(&self.remote_command);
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
