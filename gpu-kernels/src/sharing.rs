//! Memory that GPUs in different processes share, and work that they start together.

use rackqual_shared::wire::peers::{Handle, Wiring};

use crate::{Op, Outcome, Result, Span};

/// The two-stage latch: the leader's host releases the leader's GPU, and that releases the others.
#[derive(Clone, Copy)]
pub struct Joint {
    /// A cell of the leader's window.
    pub word: Span,
    pub leads: bool,
    /// Differs from what the word holds.
    pub ticket: u32,
}

/// Windows last until `release_all`.
pub trait Sharing {
    fn wiring(&self) -> Wiring;

    /// Makes this GPU's window.
    fn share(&mut self, bytes: u64, across_hosts: bool) -> Result<(Span, Handle)>;

    /// Another's window, as long as our own. `None` if this GPU cannot reach it.
    fn attach(&mut self, handle: &Handle) -> Result<Option<Span>>;

    /// For one of them to call: a multicast group of this many GPUs.
    fn create_group(&mut self, members: u32, across_hosts: bool) -> Result<Handle>;

    fn join_group(&mut self, handle: &Handle) -> Result<()>;

    /// Once all have joined. A store to what it gives lands in every window, once all have called it.
    fn bind_group(&mut self) -> Result<Span>;

    /// As `Gpu::run`. `all_queued` returns when every GPU's work is behind the latch. `None` if the
    /// leader never opened it.
    fn run_jointly(
        &mut self,
        lanes: &[&[Op]],
        joint: Joint,
        all_queued: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<Vec<Vec<Outcome>>>>;
}
