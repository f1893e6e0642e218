//! Sending through AF_PACKET, a batch a system call.

use std::io;

use soft_nic::{Remote, Syndrome, Wire};

use super::{Socket, checked};

const BATCH: usize = 64;

pub struct PacketWire {
    socket: Socket,
    bytes: usize,
    /// Frames that have yet to be sent, end to end.
    pending: Vec<u8>,
}

impl PacketWire {
    /// For frames of `bytes`.
    pub fn open(interface: &str, bytes: u32) -> io::Result<Self> {
        let socket = Socket::new(libc::AF_PACKET)?;
        // A queueing discipline may drop a frame after it has said yes to it.
        socket.set(libc::SOL_PACKET, libc::PACKET_QDISC_BYPASS, &1)?;
        socket.bind_to(interface, 0)?;
        Ok(Self { socket, bytes: bytes as usize, pending: Vec::new() })
    }
}

impl Wire for PacketWire {
    fn transmit(
        &mut self,
        remote: Option<Remote>,
        head: &[u8],
        body: &[u8],
    ) -> Result<bool, Syndrome> {
        if remote.is_some() || head.len() + body.len() != self.bytes {
            return Err(Syndrome::LOCAL_LENGTH);
        }
        if self.pending.len() == BATCH * self.bytes && !self.flush()? {
            return Ok(false);
        }
        self.pending.extend_from_slice(head);
        self.pending.extend_from_slice(body);
        Ok(true)
    }

    fn flush(&mut self) -> Result<bool, Syndrome> {
        // SAFETY: all zeros is an empty message, and an empty part of one.
        let (mut messages, mut parts): ([libc::mmsghdr; BATCH], [libc::iovec; BATCH]) =
            unsafe { std::mem::zeroed() };
        let mut count = 0;
        for ((frame, part), message) in
            self.pending.chunks_mut(self.bytes).zip(&mut parts).zip(&mut messages)
        {
            *part = libc::iovec { iov_base: frame.as_mut_ptr().cast(), iov_len: frame.len() };
            (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (part, 1);
            count += 1;
        }
        // SAFETY: the first `count` messages point at live frames.
        match checked(unsafe {
            libc::sendmmsg(self.socket.fd(), messages.as_mut_ptr(), count, libc::MSG_DONTWAIT)
        }) {
            Ok(sent) => drop(self.pending.drain(..sent.unsigned_abs() as usize * self.bytes)),
            // The driver's ring is full, and the frame was not taken.
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::ENOBUFS | libc::EAGAIN | libc::EINTR)
                ) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(self.pending.is_empty())
    }
}
