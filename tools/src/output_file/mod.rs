//! Writing an output so that it appears whole or not at all.

mod private;

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use regraft_writer::Output;
use tempfile::NamedTempFile;

pub use private::PrivateFile;

const SET_UID: u32 = 0o4000;
const SET_GID: u32 = 0o2000;
const MOST_LINKS: usize = 40;

/// A device or a pipe is there to be written to, and perhaps cannot seek.
fn open_stream(path: &Path) -> io::Result<Option<File>> {
    fs::metadata(path).is_ok_and(|it| !it.is_file()).then(|| File::options().write(true).open(path)).transpose()
}

/// Writes `output` to `path`, and says whether it has all the permission bits of the input. Set-uid and set-gid do not
/// pass to another owner or group.
pub fn write(mut output: Output, path: &Path, input: &Metadata) -> io::Result<bool> {
    if let Some(mut stream) = open_stream(path)? {
        return stream.write_all(&output.into_bytes()).map(|()| true);
    }
    let debug_path = output.has_debug_file().then(|| debug_file_path(path));
    let debug_file = debug_path.and_then(|it| Some((output.take_debug_file(name_of(path), name_of(&it))?, it)));
    // The debug file is whole before the output appears, and appears only if that does.
    let debug_file = debug_file.map(|(bytes, path)| prepare(&bytes, path)).transpose()?;
    let has_all_bits = replace(path, input, |file| output.write_to(file))?;
    debug_file.map(|(temporary, path)| temporary.persist(path)).transpose()?;
    Ok(has_all_bits)
}

/// Writes a file that is no program, with the usual permissions.
pub fn write_data(bytes: &[u8], path: &Path) -> io::Result<()> {
    if let Some(mut stream) = open_stream(path)? {
        return stream.write_all(bytes);
    }
    let (temporary, path) = prepare(bytes, follow_links(path)?)?;
    Ok(temporary.persist(path).map(drop)?)
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

/// Makes a file with a free name beside `path`.
fn temporary<T>(path: &Path, make: &dyn Fn(&Path) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".regraft-").make_in(folder_of(path), make)
}

fn temporary_file(path: &Path, mode: u32) -> io::Result<NamedTempFile> {
    temporary(path, &|name| File::options().read(true).write(true).create_new(true).mode(mode).open(name))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `NAME.pdb` for `NAME.exe`, unless another file has that name: it may be the only copy of the input's own.
fn debug_file_path(output: &Path) -> PathBuf {
    let usual = output.with_extension("pdb");
    let is_ours = || {
        let mut start = Vec::new();
        let read = File::open(&usual).and_then(|file| file.take(64 << 10).read_to_end(&mut start));
        read.is_ok() && regraft_writer::is_debug_file_for(&start, name_of(output))
    };
    let is_free = usual != output && fs::symlink_metadata(&usual).map_or(true, |old| old.is_file() && is_ours());
    if is_free { usual } else { output.with_added_extension("regraft.pdb") }
}

fn prepare(bytes: &[u8], path: PathBuf) -> io::Result<(NamedTempFile, PathBuf)> {
    let mut temporary = temporary_file(&path, 0o666)?;
    temporary.write_all(bytes)?;
    Ok((temporary, path))
}

pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let mut input = File::open(from)?;
    replace(to, &input.metadata()?, |file| io::copy(&mut input, file).map(drop)).map(drop)
}

/// Renaming a new file into place also spares a program that is running from the old one, and our own mapping of it.
fn replace(path: &Path, input: &Metadata, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<bool> {
    let path = follow_links(path)?;
    let mut temporary = temporary_file(&path, 0o600)?;
    let file = temporary.as_file_mut();
    fill(file)?;
    if fs::metadata(&path).is_ok_and(|old| (old.dev(), old.ino()) == (input.dev(), input.ino())) {
        // A file that is rewritten in place keeps its owner, as far as we may give it one.
        _ = fchown(&*file, Some(input.uid()), Some(input.gid())).or_else(|_| fchown(&*file, None, Some(input.gid())));
    }
    let new = file.metadata()?;
    let mode = safe_mode(input.mode(), new.uid() == input.uid(), new.gid() == input.gid());
    file.set_permissions(Permissions::from_mode(mode))?;
    temporary.persist(&path)?;
    Ok(mode == safe_mode(input.mode(), true, true))
}

fn safe_mode(mode: u32, has_same_owner: bool, has_same_group: bool) -> u32 {
    mode & (0o777 | if has_same_owner { SET_UID } else { 0 } | if has_same_group { SET_GID } else { 0 })
}

/// Unlike `canonicalize`, this allows the last link to lead to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    // The kernel may refuse to follow a link, such as a stranger's in /tmp. Then we must not follow it either.
    if let Err(error) = fs::metadata(path)
        && error.kind() != io::ErrorKind::NotFound
    {
        return Err(error);
    }
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn folder_with_input() -> (tempfile::TempDir, PathBuf, Metadata) {
        let folder = tempfile::tempdir().unwrap();
        let input = folder.path().join("input");
        fs::write(&input, "old").unwrap();
        fs::set_permissions(&input, Permissions::from_mode(0o4751)).unwrap();
        let metadata = fs::metadata(&input).unwrap();
        (folder, input, metadata)
    }

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let (folder, input, metadata) = folder_with_input();
        let fail = |file: &mut File| file.write_all(b"half").and(Err(io::ErrorKind::StorageFull.into()));
        assert_eq!(replace(&input, &metadata, fail).unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read(&input).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn a_link_stays_a_link_and_its_target_gets_the_inputs_mode() {
        let (folder, _, metadata) = folder_with_input();
        let (link, target) = (folder.path().join("link"), folder.path().join("target"));
        symlink("target", &link).unwrap();
        assert!(replace(&link, &metadata, |file| file.write_all(b"new")).unwrap());
        assert!(link.is_symlink());
        assert_eq!(fs::read(&target).unwrap(), b"new");
        assert_eq!(fs::metadata(&target).unwrap().mode() & 0o7777, 0o4751);
    }

    #[test]
    fn set_id_bits_do_not_pass_to_another_owner_or_group() {
        assert_eq!(safe_mode(0o106755, false, true), 0o2755);
        assert_eq!(safe_mode(0o106755, true, false), 0o4755);
    }
}
