//! The worker process: the only part of rackqual that loads a GPU driver.

use std::io::BufReader;
use std::os::unix::net::UnixStream;

use anyhow::Context;
use rackqual_gpu::{Gpu, Node, Result};
use rackqual_shared::wire::peers::Token;
use rackqual_shared::wire::{Command, Failure, Reply, Sign};
use rackqual_shared::{channel, worker};

use crate::selftest::{Plant, Planted};
use crate::workloads::{self, Controller, Meeting};

/// Serves commands until the controller hangs up.
pub fn serve(node: &dyn Node, plant: Option<Plant>) -> anyhow::Result<()> {
    let socket = worker::attach().context("`rackqual worker` is started by `rackqual run`")?;
    let mut line = Line(BufReader::new(socket));
    let mut gpu = None;
    while line.receive().and_then(|command| obey(command, node, plant, &mut gpu, &mut line)).is_ok()
    {
    }
    Ok(())
}

fn obey(
    command: Command,
    node: &dyn Node,
    plant: Option<Plant>,
    gpu: &mut Option<Box<dyn Gpu>>,
    line: &mut Line,
) -> Result<()> {
    let outcome = match (command, gpu) {
        (command @ (Command::Discover | Command::Survey), _) => {
            let found = if command == Command::Survey { node.survey() } else { node.discover() };
            for info in found.iter().flat_map(|(_, gpus)| gpus) {
                line.send(&Reply::Gpu(info.clone()))?;
            }
            return line.send(&Reply::Discovered(found.map(|(host, _)| host)));
        }
        (Command::Open { uuid, host_buffer }, slot @ None) => {
            node.open(&uuid, host_buffer).map(|opened| *slot = Some(Planted::over(opened, plant)))
        }
        (Command::Run(job), Some(gpu)) => workloads::run(&job, gpu.as_mut(), line),
        (Command::ExamineGpu { address, turn }, _) => line.tell(node.examine_gpu(&address, turn)),
        (Command::ExamineNode { from_line, turn }, _) => {
            line.tell(node.examine_node(from_line, turn))
        }
        (command, _) => Err(out_of_turn(&command)),
    };
    line.send(&Reply::Finished(outcome))
}

fn out_of_turn(command: &Command) -> Failure {
    Failure::software(format_args!("a command came out of turn: {command:?}"))
}

struct Line(BufReader<UnixStream>);

impl Line {
    fn tell(&mut self, signs: Vec<Sign>) -> Result<()> {
        signs.into_iter().try_for_each(|sign| self.send(&Reply::Sign(sign)))
    }

    fn receive(&mut self) -> Result<Command> {
        channel::receive(&mut self.0).map_err(Failure::software)
    }
}

impl Controller for Line {
    fn send(&mut self, reply: &Reply) -> Result<()> {
        channel::send(self.0.get_ref(), reply).map_err(Failure::software)
    }

    fn meet(&mut self, token: Token) -> Result<Meeting> {
        self.send(&Reply::Meet(token))?;
        let mut offers = Vec::new();
        loop {
            match self.receive()? {
                Command::Offer(token) => offers.push(token),
                Command::Met { count, least } => return Ok(Meeting { count, least, offers }),
                command => return Err(out_of_turn(&command)),
            }
        }
    }

    fn least(&mut self, value: f64) -> Result<f64> {
        self.send(&Reply::Arrived(value))?;
        match self.receive()? {
            Command::Release(least) => Ok(least),
            command => Err(out_of_turn(&command)),
        }
    }
}
