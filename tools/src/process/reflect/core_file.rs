//! A core file as the source of a snapshot.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use regraft_injector::reflect::{Backing, Region, State, Thread};
use regraft_injector::{Mapping, ProcessAddress, Protection, dump};
use regraft_reader::core_file::{CoreFile, MappedFile};

use super::Snapshot;
use super::dump::SparseFile;
use super::snapshot::{Source, Taker};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::process::diagnose::Examiner;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const PIECE: usize = 256 << 10;
/// A compressed file may unpack to this, and this many times its own size.
const UNPACKED_BYTES: u64 = 4 << 30;
const BEST_COMPRESSION: u64 = 1000;
/// In memory it takes up to twenty times as much.
const LARGEST_NOTE: usize = 64 << 20;
const MOST_THREADS: usize = 1 << 17;

pub struct Core {
    file: CoreFile,
    /// The saved first page of each program and library, by path.
    headers: HashMap<Vec<u8>, ProcessAddress>,
}

/// Whether a file starts as a core does, or is compressed as one may be.
pub fn is_core_file(path: &Path) -> bool {
    let mut start = [0; 64];
    let is_read = path.is_file() && File::open(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok());
    is_read && (CoreFile::is_one(&start) || start.starts_with(&ZSTD_MAGIC))
}

impl Snapshot {
    /// Opens a core file of regraft's, the kernel's or gdb's, which may be compressed with zstd.
    ///
    /// What it leaves out of programs and libraries is read from their paths, if the same files are still there.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        snapshot(read(path.as_ref()).map_err(|error| error.during(format_args!("cannot read {name}")))?, name)
    }
}

fn read(path: &Path) -> Result<CoreFile> {
    let unreadable = |error: std::io::Error| Error::wrap(ErrorKind::Read, error);
    let is_file = fs::metadata(path).map_err(unreadable)?.is_file();
    ensure!(is_file, Read, "it is a directory, device or pipe, not a core file");
    let file = File::open(path).and_then(decompressed).map_err(unreadable)?;
    CoreFile::read(&file).map_err(|cause| Error::wrap(ErrorKind::Read, cause))
}

/// A compressed file is unpacked into a temporary one that has no name.
fn decompressed(mut file: File) -> std::io::Result<File> {
    let mut magic = [0; 4];
    if file.read_exact_at(&mut magic, 0).is_err() || magic != ZSTD_MAGIC {
        return Ok(file);
    }
    file.rewind()?;
    let mut room = UNPACKED_BYTES + BEST_COMPRESSION * file.metadata()?.len();
    let (mut packed, plain) = (zstd::Decoder::new(file)?, tempfile::tempfile()?);
    let (mut sparse, mut piece, mut is_first) = (SparseFile { file: &plain, size: 0 }, Vec::new(), true);
    while (&mut packed).take(PIECE as u64).read_to_end(&mut piece)? != 0 {
        const EXCESS: &str =
            "it unpacks to more than 4 GiB and 1,000 times its size; if it should, run `zstd -d` on it";
        room = room.checked_sub(piece.len() as u64).ok_or_else(|| std::io::Error::other(EXCESS))?;
        sparse.append(&piece)?;
        if std::mem::take(&mut is_first) && !CoreFile::is_one(&piece) {
            break;
        }
        piece.clear();
    }
    sparse.finish().map(|()| plain)
}

/// For fuzzing: reads any bytes as a core file, and runs every analysis on it.
pub fn check_core(bytes: &[u8]) {
    if let Ok(Ok(snapshot)) = CoreFile::parse(bytes.to_vec().into()).map(|file| snapshot(file, "the input".into())) {
        _ = (snapshot.component_paths(), snapshot.leaks(), snapshot.scan(b"needle", 9));
        _ = dump::header(snapshot.state(), None);
        _ = Examiner::new().diagnose_dumps(&[snapshot]).map(|it| (it.to_string(), it.to_dot()));
    }
}

fn snapshot(file: CoreFile, name: String) -> Result<Snapshot> {
    let decode = |note: &[u8]| match note.len() {
        0..=LARGEST_NOTE => dump::decode(note),
        _ => Err("it has more than 64 MiB".to_owned()),
    };
    let (mut state, warnings) = match file.note(dump::NOTE_NAME).map(decode) {
        Some(Ok(state)) => (state, Vec::new()),
        Some(Err(cause)) => (standard_state(&file), vec![format!("regraft's note is passed over, since {cause}")]),
        None => (standard_state(&file), Vec::new()),
    };
    ensure!(state.threads.len() <= MOST_THREADS, Read, "cannot read {name}: it has more than 131,072 threads");
    // Only what is really there counts as saved. Regions that overlap get the file refused, and need nothing.
    let are_apart = state.regions.iter().flat_map(|it| [it.mapping.start, it.mapping.end]).is_sorted();
    let mut headers = HashMap::new();
    for Region { mapping, backing, saved, .. } in state.regions.iter_mut().filter(|_| are_apart) {
        let inside = file.segments[file.segments.partition_point(|it| it.addresses.start < mapping.start.0)..].iter();
        let filled = inside.take_while(|it| it.addresses.end <= mapping.end.0).filter(|it| it.saved_size() != 0);
        let part = |start, size| ProcessAddress(start)..ProcessAddress(start + size);
        *saved = filled.map(|it| part(it.addresses.start, it.saved_size())).collect();
        if *backing == Backing::File && mapping.offset == 0 && !saved.is_empty() {
            headers.insert(mapping.name.clone(), mapping.start);
        }
    }
    Snapshot::new(state, Source::Core(Box::new(Core { file, headers })), name, warnings)
}

impl Core {
    pub fn inheritance(&self) -> Option<&[u8]> {
        self.file.note(dump::INHERITANCE_NAME)
    }

    /// The file that a region maps, unless it is gone or is known to be another one by now.
    pub fn file_of(&self, region: &Region) -> Option<File> {
        let (mapping, path) = (&region.mapping, region.mapping.path());
        if region.backing != Backing::File || mapping.is_deleted || !path.is_absolute() || !path.is_file() {
            return None;
        }
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        let header = self.headers.get(&mapping.name).and_then(|at| self.file.saved_at(at.0)).unwrap_or_default();
        let mut start = vec![0; header.len().min(4096).min(file.metadata().ok()?.len() as usize)];
        (file.read_exact_at(&mut start, 0).is_ok() && header.starts_with(&start)).then_some(file)
    }

    pub fn each_piece(&self, state: &State, mut part: Range<ProcessAddress>, take: Taker<'_>) -> Result<()> {
        let mut buffer = Vec::new();
        while !part.is_empty() {
            let (address, most) = (part.start, (part.end - part.start).min(PIECE as u64) as usize);
            let piece = match self.file.saved_at(address.0) {
                Some(saved) => &saved[..saved.len().min(most)],
                None => {
                    self.read_unsaved(state, address, most, &mut buffer)?;
                    &buffer
                }
            };
            take(address, piece)?;
            part.start = address + piece.len() as u64;
        }
        Ok(())
    }

    /// Reads at least one byte.
    fn read_unsaved(&self, state: &State, address: ProcessAddress, most: usize, buffer: &mut Vec<u8>) -> Result<()> {
        let region =
            state.region_at(address).ok_or_else(|| Error::not_found(format_args!("nothing is mapped at {address}")))?;
        let next = region.saved.get(region.saved.partition_point(|part| part.start <= address));
        buffer.clear();
        buffer.resize((next.map_or(region.mapping.end, |part| part.start) - address).min(most as u64) as usize, 0);
        if region.backing == Backing::File {
            let path = region.mapping.path().display();
            let gone =
                || Error::not_found(format!("the memory at {address} is in {path}, which is gone or has changed"));
            let offset = region.mapping.offset.saturating_add(address - region.mapping.start);
            // A mapping may reach past the end of its file.
            _ = self.file_of(region).ok_or_else(gone)?.read_exact_at(buffer, offset);
        }
        Ok(())
    }
}

/// What the kernel's own notes say.
fn standard_state(core: &CoreFile) -> State {
    let process = &core.process;
    let thread = |thread: &regraft_reader::core_file::CoreThread| Thread {
        id: thread.id,
        inner_id: thread.id,
        name: process.name.clone(),
        register_sets: thread.register_sets.clone(),
        ..Thread::default()
    };
    let mut state = State {
        isa: core.architecture,
        pid: process.pid,
        parent: process.parent,
        command_line: process.arguments.clone(),
        auxiliary_vector: process.auxiliary_vector.clone(),
        threads: core.threads.iter().map(thread).collect(),
        signal: process.signal.clone(),
        regions: standard_regions(core),
        ..State::default()
    };
    state.page_size = state.auxiliary(libc::AT_PAGESZ).unwrap_or(4096);
    for (key, name, backing) in
        [(libc::AT_RANDOM, "[stack]", Backing::Zeros), (libc::AT_SYSINFO_EHDR, "[vdso]", Backing::Kernel)]
    {
        let Some(address) = state.auxiliary(key).map(ProcessAddress) else { continue };
        if let Some(region) = state.regions.iter_mut().find(|it| it.mapping.range().contains(&address)) {
            (region.mapping.name, region.backing) = (name.into(), backing);
        }
    }
    state
}

fn standard_regions(core: &CoreFile) -> Vec<Region> {
    let mut inodes = HashMap::new();
    let mut region = |addresses: &Range<u64>, protection, file: Option<&'_ MappedFile>, backing| {
        let path = file.map_or(&[][..], |file| &file.path);
        let (name, count) = (path.strip_suffix(b" (deleted)"), inodes.len() as u64);
        let mapping = Mapping {
            start: ProcessAddress(addresses.start),
            end: ProcessAddress(addresses.end),
            protection,
            is_shared: false,
            offset: file.map_or(0, |file| file.offset),
            device: (0, 0),
            // Only to tell the files apart.
            inode: file.map_or(0, |_| *inodes.entry(path.to_vec()).or_insert(count + 1)),
            name: name.unwrap_or(path).to_vec(),
            is_deleted: name.is_some(),
        };
        Region::new(mapping, backing)
    };
    let mut files: HashMap<u64, &MappedFile> = core.files.iter().map(|file| (file.addresses.start, file)).collect();
    let mut regions = Vec::new();
    for segment in &core.segments {
        let (file, size) = (files.remove(&segment.addresses.start), segment.addresses.end - segment.addresses.start);
        let is_changed =
            segment.saved_size() == size && (segment.is_writable || file.is_some_and(|file| file.offset != 0));
        let backing = file.map_or(Backing::Zeros, |_| if is_changed { Backing::ChangedFile } else { Backing::File });
        let protection =
            Protection { read: segment.is_readable, write: segment.is_writable, execute: segment.is_executable };
        regions.push(region(&segment.addresses, protection, file, backing));
    }
    // gdb writes no segment for what it leaves out, which is mostly code.
    regions.extend(files.into_values().map(|it| region(&it.addresses, Protection::CODE, Some(it), Backing::File)));
    regions.sort_by_cached_key(|region| region.mapping.start.0);
    regions
}
