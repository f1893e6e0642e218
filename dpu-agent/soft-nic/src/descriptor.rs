//! One 64-byte block of a send ring. Every field is big-endian.

use crate::Syndrome;

/// The Ethernet header and room for a VLAN tag.
pub const INLINE_BYTES: usize = 18;

const SEND: u8 = 0x0a;
const RDMA_WRITE: u8 = 0x08;
const SIGNALLED: u8 = 0x08;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    /// These bytes go before the data.
    SendInline([u8; INLINE_BYTES]),
    Write(Remote),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub index: u16,
    pub queue: u32,
    pub signalled: bool,
    pub operation: Operation,
    pub bytes: u32,
    pub key: u32,
    pub address: u64,
}

/// What NVIDIA's kernels store in the doorbell, as it lies in memory.
pub fn doorbell(producer: u64, queue: u32) -> u64 {
    ((producer & 0xffff) << 40 | u64::from(queue) << 8).to_be()
}

#[inline]
fn field<const N: usize>(block: &[u8; 64], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| block[offset + index])
}

impl Descriptor {
    pub fn opcode(&self) -> u8 {
        if matches!(self.operation, Operation::Write(_)) { RDMA_WRITE } else { SEND }
    }

    pub fn encode(&self) -> [u8; 64] {
        let mut block = [0; 64];
        let mut set =
            |offset: usize, bytes: &[u8]| block[offset..][..bytes.len()].copy_from_slice(bytes);
        let mut segments: u8 = 3;
        match self.operation {
            Operation::Send => {}
            Operation::SendInline(head) => {
                set(29, &INLINE_BYTES.to_le_bytes()[..1]);
                set(30, &head);
                segments = 4;
            }
            Operation::Write(remote) => {
                set(16, &remote.address.to_be_bytes());
                set(24, &remote.key.to_be_bytes());
            }
        }
        set(1, &self.index.to_be_bytes());
        set(3, &[self.opcode()]);
        set(4, &(self.queue << 8 | u32::from(segments)).to_be_bytes());
        set(11, &[if self.signalled { SIGNALLED } else { 0 }]);
        let data = usize::from(segments - 1) * 16;
        set(data, &self.bytes.to_be_bytes());
        set(data + 4, &self.key.to_be_bytes());
        set(data + 8, &self.address.to_be_bytes());
        block
    }

    #[inline]
    pub fn parse(block: &[u8; 64]) -> Result<Self, Syndrome> {
        let word = |offset| u32::from_be_bytes(field(block, offset));
        let long = |offset| u64::from_be_bytes(field(block, offset));
        let inline_bytes = usize::from(u16::from_be_bytes(field(block, 28)));
        let (operation, data) = match (block[3], block[7], inline_bytes) {
            (SEND, 3, 0) => (Operation::Send, 32),
            (SEND, 4, INLINE_BYTES) => (Operation::SendInline(field(block, 30)), 48),
            (RDMA_WRITE, 3, 0) => {
                (Operation::Write(Remote { address: long(16), key: word(24) }), 32)
            }
            _ => return Err(Syndrome::LOCAL_OPERATION),
        };
        // 0 would mean 2 GiB, and the top bit inline data.
        if !(1..1 << 31).contains(&word(data)) {
            return Err(Syndrome::LOCAL_LENGTH);
        }
        Ok(Self {
            index: u16::from_be_bytes(field(block, 1)),
            queue: word(4) >> 8,
            signalled: block[11] & SIGNALLED != 0,
            operation,
            bytes: word(data),
            key: word(data + 4),
            address: long(data + 8),
        })
    }
}
