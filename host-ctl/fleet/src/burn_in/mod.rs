//! A burn-in that outlives the login node.
//!
//! Each node has a batch job, whose **keeper** runs the burn-in with its journal in a folder on the
//! node. `fleet run` starts a **follower** as a step of that job, which joins its own input and output
//! to the keeper's socket. Followers come and go, and the keeper does not depend on them.

mod attend;
mod copy;
mod delivery;
mod follower;
mod keeper;
mod line;

use std::path::PathBuf;

pub use attend::{Attendance, Left, Ward};
pub use copy::is_finished;
pub use follower::follow;
pub use keeper::keep;
use serde::{Deserialize, Serialize};

use crate::task::Orders;

/// These are in the node's folder, and job.sh knows the first two by name.
const ASSIGNMENT: &str = "assignment.json";
const PROGRAM: &str = "rackqual";
const SOCKET: &str = "socket";

/// A follower's first line, before the number of bytes that the login node has.
const HAVE: &str = "have ";
const STOP: &str = "stop";
/// The login node has the whole journal on its disk, so the node may forget it.
const STORED: &str = "stored";

/// What a job's script tells its keeper.
#[derive(Serialize, Deserialize)]
struct Assignment {
    node: String,
    /// For `rackqual run`.
    flags: Vec<String>,
    orders: Orders,
    /// The login node has some of the journal, so the run must not start from its beginning.
    has_begun: bool,
    /// The run's folder on the login node, and the `id` of its charter.
    home: (PathBuf, String),
}

/// How a job gets the program, if no follower has brought it.
#[derive(Clone)]
pub enum Program {
    Installed(String),
    /// Where it is on the login node, which a node may see too.
    Original {
        path: String,
        sha256: String,
    },
}
