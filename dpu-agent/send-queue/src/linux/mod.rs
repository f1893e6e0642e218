//! Raw frames on any Linux interface.

mod capture;
mod packet;
mod xdp;

use std::ffi::{CString, c_int, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{io, ptr};

pub use capture::Capture;
pub use packet::PacketWire;
use rackqual_gpu::Result;
use rackqual_shared::wire::Failure;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use soft_nic::Wire;
pub use xdp::XdpWire;

use crate::socket::Wires;

/// AF_XDP if the interface has a queue for each wire and the frames fit a page, else AF_PACKET.
pub fn wires(interface: &str, count: u32, bytes: u32) -> Result<Wires> {
    fn all<W: Wire + 'static>(
        count: u32,
        open: impl Fn(u32) -> io::Result<W>,
    ) -> io::Result<Vec<Box<dyn Wire>>> {
        (0..count).map(|queue| Ok(Box::new(open(queue)?) as Box<dyn Wire>)).collect()
    }
    (all(count, |queue| XdpWire::open(interface, queue, bytes)).map(|wires| (wires, "AF_XDP")))
        .or_else(|_| Ok((all(count, |_| PacketWire::open(interface, bytes))?, "AF_PACKET")))
        .map_err(|error| refused(interface, &error))
}

pub fn refused(interface: &str, error: &io::Error) -> Failure {
    let hint = if error.kind() == io::ErrorKind::PermissionDenied {
        "; it needs root or CAP_NET_RAW"
    } else {
        ""
    };
    Failure::unusable(format_args!("cannot open a raw socket on {interface}: {error}{hint}"))
}

fn index_of(interface: &str) -> io::Result<u32> {
    // SAFETY: the name is terminated.
    match unsafe { libc::if_nametoindex(CString::new(interface)?.as_ptr()) } {
        0 => Err(io::Error::last_os_error()),
        index => Ok(index),
    }
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

#[expect(clippy::cast_possible_truncation, reason = "a socket's structs are a few words")]
const fn length<T>() -> libc::socklen_t {
    size_of::<T>() as libc::socklen_t
}

/// Every `T` here is one of the kernel's structs of plain integers.
struct Socket(OwnedFd);

impl Socket {
    /// It receives nothing until it is bound to a protocol.
    fn new(family: c_int) -> io::Result<Self> {
        // SAFETY: on success the descriptor is new, and ours.
        unsafe {
            checked(libc::socket(family, libc::SOCK_RAW | libc::SOCK_CLOEXEC, 0))
                .map(|fd| Self(OwnedFd::from_raw_fd(fd)))
        }
    }

    fn fd(&self) -> c_int {
        self.0.as_raw_fd()
    }

    fn set<T>(&self, level: c_int, name: c_int, value: &T) -> io::Result<()> {
        // SAFETY: the value is as long as stated.
        checked(unsafe {
            libc::setsockopt(self.fd(), level, name, ptr::from_ref(value).cast(), length::<T>())
        })
        .map(drop)
    }

    fn get<T>(&self, level: c_int, name: c_int) -> io::Result<T> {
        // SAFETY: the value is as long as stated, and any bits are valid for it.
        unsafe {
            let (mut value, mut bytes): (T, _) = (std::mem::zeroed(), length::<T>());
            checked(libc::getsockopt(
                self.fd(),
                level,
                name,
                (&raw mut value).cast(),
                &raw mut bytes,
            ))
            .map(|_| value)
        }
    }

    fn bind<T>(&self, address: &T) -> io::Result<()> {
        // SAFETY: the address is as long as stated.
        checked(unsafe { libc::bind(self.fd(), ptr::from_ref(address).cast(), length::<T>()) })
            .map(drop)
    }

    /// For a packet socket. Protocol 0 receives nothing.
    fn bind_to(&self, interface: &str, protocol: u16) -> io::Result<()> {
        self.bind(&libc::sockaddr_ll {
            sll_family: libc::AF_PACKET.try_into().map_err(io::Error::other)?,
            sll_protocol: protocol.to_be(),
            sll_ifindex: index_of(interface)?.cast_signed(),
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        })
    }

    fn map(&self, offset: u64, bytes: usize) -> io::Result<Shared> {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::POPULATE);
        // SAFETY: the kernel chooses the address.
        let start = unsafe { mmap(ptr::null_mut(), bytes, access, flags, &self.0, offset) }?;
        Ok(Shared { address: start.expose_provenance() as u64, bytes })
    }
}

/// A ring that is shared with the kernel.
struct Shared {
    address: u64,
    bytes: usize,
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        let _stays_mapped = unsafe { munmap(soft_nic::at::<c_void>(self.address), self.bytes) };
    }
}
