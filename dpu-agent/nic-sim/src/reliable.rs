//! A reliable connection over the cable. A request is an address, a key and the bytes to write.
//! An empty one asks whether all before it were allowed.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use soft_nic::{Remote, Syndrome, Wire, at};

use crate::Cable;

const PATIENCE: Option<Duration> = Some(Duration::from_millis(20));

pub struct Requester {
    socket: UnixDatagram,
    asked: bool,
}

fn sent(outcome: io::Result<usize>) -> Result<bool, Syndrome> {
    match outcome {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(false)
        }
        Err(_) => Err(Syndrome::RETRIES_USED_UP),
    }
}

impl Requester {
    /// Each end is a port and a queue pair's number.
    pub fn new(cable: &Cable, from: (u8, u32), to: (u8, u32)) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&cable.address(format_args!("from-{from:?}"))?)?;
        socket.set_read_timeout(PATIENCE).and(socket.set_write_timeout(PATIENCE))?;
        // As on a card, a wrong address shows only when something is sent to it.
        let _nobody_there = socket.connect_addr(&cable.address(format_args!("to-{to:?}"))?);
        Ok(Self { socket, asked: false })
    }
}

impl Wire for Requester {
    fn transmit(
        &mut self,
        remote: Option<Remote>,
        _: &[u8],
        body: &[u8],
    ) -> Result<bool, Syndrome> {
        let Remote { address, key } = remote.ok_or(Syndrome::LOCAL_OPERATION)?;
        sent(self.socket.send(&[&address.to_le_bytes()[..], &key.to_le_bytes(), body].concat()))
    }

    fn flush(&mut self) -> Result<bool, Syndrome> {
        let mut allowed = [0];
        self.asked = self.asked || sent(self.socket.send(&[]))?;
        if !self.asked || !sent(self.socket.recv(&mut allowed))? {
            return Ok(false);
        }
        self.asked = false;
        if allowed == [1] { Ok(true) } else { Err(Syndrome::REMOTE_ACCESS) }
    }
}

/// Stops when dropped.
pub struct Responder {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Responder {
    /// # Safety
    /// What `regions` gives must be writable until the responder is dropped.
    pub unsafe fn start(
        cable: &Cable,
        end: (u8, u32),
        regions: impl Fn(u32) -> Option<Range<u64>> + Send + 'static,
    ) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&cable.address(format_args!("to-{end:?}"))?)?;
        socket.set_read_timeout(PATIENCE)?;
        let write = move |request: &[u8]| {
            let (address, rest) = request.split_first_chunk()?;
            let (key, bytes) = rest.split_first_chunk()?;
            let (address, region) =
                (u64::from_le_bytes(*address), regions(u32::from_le_bytes(*key))?);
            let fits =
                region.start <= address && address.checked_add(bytes.len() as u64)? <= region.end;
            // SAFETY: the range is within a region.
            fits.then(|| unsafe { at::<u8>(address).copy_from(bytes.as_ptr(), bytes.len()) })
        };
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let serve = move || {
            let (mut request, mut allowed) = (vec![0; 128 << 10], true);
            while !stopped.load(Ordering::Relaxed) {
                match socket.recv_from(&mut request) {
                    Ok((0, from)) => drop(socket.send_to_addr(&[allowed.into()], &from)),
                    Ok((length, _)) => allowed = allowed && write(&request[..length]).is_some(),
                    Err(_) => {}
                }
            }
        };
        Ok(Self { stop, thread: Some(thread::Builder::new().spawn(serve)?) })
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _panicked = self.thread.take().map(JoinHandle::join);
    }
}
