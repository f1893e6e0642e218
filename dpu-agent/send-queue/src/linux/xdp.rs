//! Sending through AF_XDP in copy mode, which needs no BPF program and leaves the interface's
//! receive queues alone.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{io, ptr, thread};

use libc::{SOL_XDP, xdp_desc, xdp_mmap_offsets, xdp_ring_offset};
use soft_nic::{Pages, Remote, Syndrome, Wire, at};

use super::{Shared, Socket, index_of};

const ENTRIES: u32 = 256;

struct Ring {
    memory: Shared,
    offsets: xdp_ring_offset,
}

impl Ring {
    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel gave the offset of a counter in this mapping.
        unsafe { AtomicU32::from_ptr(at(self.memory.address + offset)) }
    }
}

pub struct XdpWire {
    transmit: Ring,
    completions: Ring,
    socket: Socket,
    chunks: Pages,
    chunk_bytes: u32,
    produced: u32,
    completed: u32,
}

impl XdpWire {
    /// For frames of up to `bytes`, on one of the interface's own queues.
    pub fn open(interface: &str, queue: u32, bytes: u32) -> io::Result<Self> {
        let (socket, chunk_bytes) =
            (Socket::new(libc::AF_XDP)?, bytes.next_power_of_two().max(2048));
        let chunks = Pages::new((ENTRIES * chunk_bytes) as usize)?;
        // An address, a length, and then a chunk's size with no headroom: the oldest `xdp_umem_reg`.
        socket.set(
            SOL_XDP,
            libc::XDP_UMEM_REG,
            &[chunks.address(), chunks.bytes() as u64, chunk_bytes.into()],
        )?;
        for ring in [libc::XDP_UMEM_FILL_RING, libc::XDP_UMEM_COMPLETION_RING, libc::XDP_TX_RING] {
            socket.set(SOL_XDP, ring, &ENTRIES)?;
        }
        let offsets: xdp_mmap_offsets = socket.get(SOL_XDP, libc::XDP_MMAP_OFFSETS)?;
        let ring = |place: u64, offsets: xdp_ring_offset, entry_bytes: usize| -> io::Result<Ring> {
            let bytes = usize::try_from(offsets.desc).map_err(io::Error::other)?
                + ENTRIES as usize * entry_bytes;
            Ok(Ring { memory: socket.map(place, bytes)?, offsets })
        };
        let transmit =
            ring(libc::XDP_PGOFF_TX_RING.unsigned_abs(), offsets.tx, size_of::<xdp_desc>())?;
        let completions = ring(libc::XDP_UMEM_PGOFF_COMPLETION_RING, offsets.cr, size_of::<u64>())?;
        let address = libc::sockaddr_xdp {
            sxdp_family: libc::AF_XDP.try_into().map_err(io::Error::other)?,
            sxdp_flags: libc::XDP_COPY,
            sxdp_ifindex: index_of(interface)?,
            sxdp_queue_id: queue,
            sxdp_shared_umem_fd: 0,
        };
        // The kernel frees a queue some time after its last socket has closed.
        let mut tries = 0..20;
        while let Err(error) = socket.bind(&address) {
            tries.next().filter(|_| error.raw_os_error() == Some(libc::EBUSY)).ok_or(error)?;
            thread::sleep(Duration::from_millis(25));
        }
        Ok(Self { transmit, completions, socket, chunks, chunk_bytes, produced: 0, completed: 0 })
    }

    /// Has the kernel send some of what is queued, and gives whether any more has left.
    fn kick(&mut self) -> Result<bool, Syndrome> {
        self.transmit.word(self.transmit.offsets.producer).store(self.produced, Ordering::Release);
        // SAFETY: it reads no buffer and no address.
        if unsafe {
            libc::sendto(self.socket.fd(), ptr::null(), 0, libc::MSG_DONTWAIT, ptr::null(), 0)
        } < 0
        {
            let error = io::Error::last_os_error();
            // EBUSY is a frame that the driver dropped, and has counted.
            if !matches!(
                error.raw_os_error(),
                Some(libc::EAGAIN | libc::EBUSY | libc::ENOBUFS | libc::EINTR)
            ) {
                return Err(error.into());
            }
        }
        let (ring, before) = (&self.completions, self.completed);
        self.completed = ring.word(ring.offsets.producer).load(Ordering::Acquire);
        ring.word(ring.offsets.consumer).store(self.completed, Ordering::Release);
        Ok(self.completed != before)
    }
}

impl Wire for XdpWire {
    fn transmit(
        &mut self,
        remote: Option<Remote>,
        head: &[u8],
        body: &[u8],
    ) -> Result<bool, Syndrome> {
        let len = u32::try_from(head.len() + body.len())
            .ok()
            .filter(|&len| len <= self.chunk_bytes && remote.is_none());
        let len = len.ok_or(Syndrome::LOCAL_LENGTH)?;
        if self.produced.wrapping_sub(self.completed) == ENTRIES && !self.kick()? {
            return Ok(false);
        }
        let slot = u64::from(self.produced % ENTRIES);
        let addr = slot * u64::from(self.chunk_bytes);
        let entry = self.transmit.memory.address
            + self.transmit.offsets.desc
            + slot * size_of::<xdp_desc>() as u64;
        // SAFETY: the frame fits its chunk, and the kernel has finished with chunk and entry.
        unsafe {
            let chunk = at::<u8>(self.chunks.address() + addr);
            chunk.copy_from_nonoverlapping(head.as_ptr(), head.len());
            chunk.add(head.len()).copy_from_nonoverlapping(body.as_ptr(), body.len());
            at::<xdp_desc>(entry).write(xdp_desc { addr, len, options: 0 });
        }
        self.produced = self.produced.wrapping_add(1);
        Ok(true)
    }

    fn flush(&mut self) -> Result<bool, Syndrome> {
        while self.completed != self.produced && self.kick()? {}
        Ok(self.completed == self.produced)
    }
}
