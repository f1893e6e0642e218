//! The site's NCCL or RCCL, loaded at run time. Every call here has had the same form since 2.14.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{env, ptr};

use libloading::Library;
use rackqual_shared::wire::{Failure, Text, clip};

use super::{ELEMENT_BYTES, Exchange, Place, Settings, UniqueId};
use crate::Result;

const NAME: &str = "libnccl.so.2";
/// It has the same calls, and numbers its versions in the same way.
const NAME_ON_AMD: &str = "librccl.so.1";
/// The first that can join a group without blocking.
const OLDEST: c_int = 21_400;
/// Before this, only the thread that made a call can abort it while it is in progress.
const ABORTS_FROM_ANY_THREAD: c_int = 21_900;

const SUCCESS: c_int = 0;
const REMOTE_ERROR: c_int = 6;
const IN_PROGRESS: c_int = 7;
const TIMEOUT: c_int = 8;
const FLOAT32: c_int = 7;
const SUM: c_int = 0;

type Comm = *mut c_void;
type Stream = *mut c_void;
type Reduce = unsafe extern "C" fn(u64, u64, usize, c_int, c_int, Comm, Stream) -> c_int;
type PointToPoint = unsafe extern "C" fn(u64, usize, c_int, c_int, Comm, Stream) -> c_int;

#[repr(C)]
struct Id(UniqueId);

/// 2.14's. A later NCCL copies it over the start of its own defaults.
#[repr(C)]
struct Config {
    size: usize,
    magic: u32,
    version: c_int,
    blocking: c_int,
    /// Padding in 2.14, and a field later on.
    next: c_int,
}

const _: () = assert!(size_of::<Config>() == 24 && std::mem::offset_of!(Config, blocking) == 16);

struct Functions {
    get_unique_id: unsafe extern "C" fn(*mut Id) -> c_int,
    init_rank: unsafe extern "C" fn(*mut Comm, c_int, Id, c_int, *mut Config) -> c_int,
    get_async_error: unsafe extern "C" fn(Comm, *mut c_int) -> c_int,
    abort: unsafe extern "C" fn(Comm) -> c_int,
    get_error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    get_last_error: unsafe extern "C" fn(Comm) -> *const c_char,
    all_reduce: Reduce,
    reduce_scatter: Reduce,
    all_gather: unsafe extern "C" fn(u64, u64, usize, c_int, Comm, Stream) -> c_int,
    send: PointToPoint,
    recv: PointToPoint,
    group_start: unsafe extern "C" fn() -> c_int,
    group_end: unsafe extern "C" fn() -> c_int,
}

pub enum State {
    /// Whatever was asked for is on its stream, and the next call may be made.
    Ready,
    InProgress,
    Lost(Text),
}

/// One rank. Its calls return at once, and `state` says how they went.
pub struct Nccl {
    functions: Functions,
    version: c_int,
    /// Null until it joins.
    comm: Comm,
    /// The first error that a call gave.
    error: Option<c_int>,
    is_in_progress: bool,
}

// SAFETY: a communicator may be used by one thread after another.
unsafe impl Send for Nccl {}

/// NCCL reads its environment once in a process. These come before any in its own files.
fn set_environment(ports: &[String]) -> std::result::Result<(), Text> {
    if let Some(port) = ports.iter().find(|port| port.contains([',', '\0'])) {
        return Err(clip(format_args!("NCCL cannot be given the port {port:?}")));
    }
    // SAFETY: a worker's other threads are the driver's, which read their variables as they start.
    unsafe {
        // The one would make calls wait for other ranks, and the other give every group one address.
        env::set_var("NCCL_COMM_BLOCKING", "0");
        env::remove_var("NCCL_COMM_ID");
        if !ports.is_empty() {
            env::set_var("NCCL_IB_HCA", format!("={}", ports.join(",")));
            env::set_var("NCCL_ALGO", "Ring");
        }
    }
    Ok(())
}

/// # Safety
/// `T` must be the function's type.
unsafe fn find<T: Copy>(library: &'static Library, name: &str) -> std::result::Result<T, Text> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    let found = unsafe { library.get::<T>(name.as_bytes()) };
    found
        .map(|function| *function)
        .map_err(|_| clip(format_args!("the NCCL library has no {name}")))
}

fn show(version: c_int) -> String {
    // Until 2.9, the minor version had one digit.
    let major = if version < 10_000 { 1000 } else { 10_000 };
    format!("{}.{}.{}", version / major, version % major / 100, version % 100)
}

impl Nccl {
    pub fn load(settings: Settings, is_on_amd: bool) -> std::result::Result<Self, Text> {
        // SAFETY: loading it runs only its own initialisers.
        let open = |path: &std::ffi::OsStr| unsafe { Library::new(path) };
        let library = match settings.library {
            None if is_on_amd => {
                let [by_name, in_rocm] = crate::hip::places(NAME_ON_AMD);
                open(by_name.as_ref()).or_else(|_| open(in_rocm.as_ref()))
            }
            path => open(path.unwrap_or(NAME).as_ref()),
        };
        let library = library.map_err(|error| -> Text {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            clip(format_args!("NCCL could not be loaded: {cause}"))
        })?;
        // Its threads outlive every communicator.
        let library = &*Box::leak(Box::new(library));
        let mut version = 0;
        // SAFETY: each symbol has the type that nccl.h gives it, and `version` is a live integer.
        let functions = unsafe {
            find::<unsafe extern "C" fn(*mut c_int) -> c_int>(library, "ncclGetVersion")?(
                &raw mut version,
            );
            if version < OLDEST {
                let [found, needed] = [version, OLDEST].map(show);
                return Err(clip(format_args!("NCCL is {found}, and {needed} or later is needed")));
            }
            Functions {
                get_unique_id: find(library, "ncclGetUniqueId")?,
                init_rank: find(library, "ncclCommInitRankConfig")?,
                get_async_error: find(library, "ncclCommGetAsyncError")?,
                abort: find(library, "ncclCommAbort")?,
                get_error_string: find(library, "ncclGetErrorString")?,
                get_last_error: find(library, "ncclGetLastError")?,
                all_reduce: find(library, "ncclAllReduce")?,
                reduce_scatter: find(library, "ncclReduceScatter")?,
                all_gather: find(library, "ncclAllGather")?,
                send: find(library, "ncclSend")?,
                recv: find(library, "ncclRecv")?,
                group_start: find(library, "ncclGroupStart")?,
                group_end: find(library, "ncclGroupEnd")?,
            }
        };
        set_environment(settings.ports)?;
        Ok(Self { functions, version, comm: ptr::null_mut(), error: None, is_in_progress: false })
    }

    fn describe(&self, result: c_int) -> Text {
        // SAFETY: both give text that lasts as long as the library, and the second ignores its argument.
        let [what, detail] = unsafe {
            [(self.functions.get_error_string)(result), (self.functions.get_last_error)(self.comm)]
                .map(|text| if text.is_null() { c"" } else { CStr::from_ptr(text) })
                .map(CStr::to_string_lossy)
        };
        // What follows is advice to set NCCL_DEBUG, and the room is better spent on the detail.
        let what = what.split(" (").next().unwrap_or_default();
        let colon = if detail.is_empty() { "" } else { ": " };
        clip(format_args!("NCCL {}: {what}{colon}{}", show(self.version), detail.trim()))
    }

    fn note(&mut self, result: c_int) {
        self.is_in_progress = result == IN_PROGRESS;
        if ![SUCCESS, IN_PROGRESS].contains(&result) {
            self.error.get_or_insert(result);
        }
    }

    pub fn unique_id(&self) -> Result<UniqueId> {
        let mut id = Id([0; _]);
        // SAFETY: it writes one id.
        match unsafe { (self.functions.get_unique_id)(&raw mut id) } {
            SUCCESS => Ok(id.0),
            error => Err(Failure::software(self.describe(error))),
        }
    }

    /// The rank's GPU is the one whose context is current.
    pub fn join(&mut self, id: &UniqueId, place: Place) {
        let (size, unset) = (size_of::<Config>(), c_int::MIN);
        let mut config =
            Config { size, magic: 0xcafe_beef, version: OLDEST, blocking: 0, next: unset };
        let [rank, ranks] = [place.rank, place.ranks].map(u32::cast_signed);
        let mut comm = ptr::null_mut();
        // SAFETY: it writes `comm` and copies the rest before it returns.
        let result = unsafe {
            (self.functions.init_rank)(&raw mut comm, ranks, Id(*id), rank, &raw mut config)
        };
        self.comm = comm;
        self.note(result);
    }

    /// # Safety
    /// It must have joined as `place`, and be ready. Both addresses must be of whole buffers on its GPU,
    /// and they and the stream must outlive it.
    pub unsafe fn queue(
        &mut self,
        exchange: Exchange,
        place: Place,
        ends: [u64; 2],
        stream: Stream,
    ) {
        let (Functions { all_reduce, reduce_scatter, all_gather, send, recv, .. }, comm) =
            (&self.functions, self.comm);
        let (piece, whole, [from, to]) = (place.piece as usize, place.count() as usize, ends);
        let mut results = Vec::new();
        // SAFETY: each call stays within a whole buffer.
        unsafe {
            let last = match exchange {
                Exchange::AllReduce => all_reduce(from, to, whole, FLOAT32, SUM, comm, stream),
                Exchange::AllGather => all_gather(from, to, piece, FLOAT32, comm, stream),
                Exchange::ReduceScatter => {
                    reduce_scatter(from, to, piece, FLOAT32, SUM, comm, stream)
                }
                Exchange::AllToAll => {
                    results.push((self.functions.group_start)());
                    for peer in 0..place.ranks {
                        let offset = u64::from(peer * place.piece) * ELEMENT_BYTES;
                        let peer = peer.cast_signed();
                        results.push(send(from + offset, piece, FLOAT32, peer, comm, stream));
                        results.push(recv(to + offset, piece, FLOAT32, peer, comm, stream));
                    }
                    (self.functions.group_end)()
                }
            };
            results.push(last);
        }
        results.into_iter().for_each(|result| self.note(result));
    }

    pub fn state(&mut self) -> Result<State> {
        if self.error.is_none() {
            let mut state = SUCCESS;
            // SAFETY: it writes one integer, and refuses a null communicator.
            let result = unsafe { (self.functions.get_async_error)(self.comm, &raw mut state) };
            self.note(if result == SUCCESS { state } else { result });
        }
        match self.error {
            None if self.is_in_progress => Ok(State::InProgress),
            None => Ok(State::Ready),
            Some(error @ (REMOTE_ERROR | TIMEOUT)) => Ok(State::Lost(self.describe(error))),
            Some(error) => Err(Failure::software(self.describe(error))),
        }
    }

    /// Ends its kernels and frees it, and may block. `false` if it had to be left as it is.
    pub fn abort(&mut self) -> bool {
        if self.is_in_progress && self.version < ABORTS_FROM_ANY_THREAD {
            return false;
        }
        // SAFETY: the communicator is ours or null, and is never used again.
        unsafe {
            (self.functions.abort)(std::mem::replace(&mut self.comm, ptr::null_mut())) == SUCCESS
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_that_is_absent_or_is_not_nccl_is_named() {
        for (library, words) in
            [("/nowhere/libnccl.so.2", "/nowhere/libnccl.so.2"), ("libm.so.6", "no ncclGetVersion")]
        {
            let why =
                Nccl::load(Settings { library: Some(library), ports: &[] }, false).err().unwrap();
            assert!(why.contains(words), "{why}");
        }
    }

    #[test]
    fn versions_of_both_numberings_are_shown() {
        assert_eq!([2804, 21_400, 22_809].map(show), ["2.8.4", "2.14.0", "2.28.9"]);
    }
}
