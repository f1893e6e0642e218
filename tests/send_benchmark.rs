//! Send queues and puts on one GPU, beside their peers. Prints the tables of docs/performance.md.

mod bench;

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bench::{Timed, header, list, median, metric, time, time_json};
use clap::Parser;
use rackqual_gpu::cuda::CudaSender;
use rackqual_shared::link::{self, Client, KeyFiles};
use rackqual_shared::wire::agent::{Request, Response};
use rackqual_shared::wire::net::{Cue, Frames, Receive, Send};
use rackqual_shared::wire::{Job, Observation, PublicKey, Work, clip};
use send_queue::linux::{PacketWire, XdpWire};
use send_queue::{Needs, frames_launch, messages, socket};
use serde_json::Value;
use soft_nic::{Start, Wire};

const FRAMES: u64 = 10_000_000;
const AGENT: &str = "192.0.2.2:7419";
const MACS: [&str; 2] = ["02:00:00:00:00:10", "02:00:00:00:00:11"];

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = env!("CARGO_BIN_EXE_rackqual"))]
    rackqual: PathBuf,
    /// The path of peers/nvshmem_puts.cu, built
    #[arg(long)]
    nvshmem: Option<PathBuf>,
    /// Also send over veth, which needs root and iproute2
    #[arg(long)]
    veth: bool,
    /// Alternating runs behind each median
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// We are in the sender's namespace, and this is the receiver's
    #[arg(long, hide = true)]
    facing: Option<String>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn frames(queues: u32) -> Frames {
    let [source_mac, destination_mac] = MACS.map(clip);
    Frames { source_mac, destination_mac, bytes: 64, queues, seconds: 120.0 }
}

fn middle(figures: &[f64]) -> Result<f64> {
    median(figures, |&figure| Some(figure))
}

fn shell(script: &str) -> Result<()> {
    ensure!(Command::new("sh").args(["-ec", script]).status()?.success(), "failed: {script}");
    Ok(())
}

impl Arguments {
    fn descriptors(&self, out: &mut impl Write) -> Result<()> {
        let gpu = CudaSender::open(None)?;
        let rate = |(queues, threads, in_flight)| -> Result<f64> {
            let launch = frames_launch(
                &Send { frames: frames(queues), threads, in_flight, ..Send::default() },
                1,
            )?;
            let mut sender =
                socket::open(&gpu, Needs::of(&launch, queues), None, Start::default())?;
            let limits = vec![*Send::COUNT.end(); queues as usize];
            let seconds = (0..3).map(|_| sender.slice(&launch, &limits)).sum::<Result<f64, _>>()?;
            ensure!(sender.fault().is_none(), "{:?}", sender.fault());
            Ok(sender.completed().iter().sum::<u64>() as f64 / seconds)
        };
        let shapes = [
            (1, 32, Some(1)),
            (1, 32, Some(4)),
            (1, 32, None),
            (1, 256, None),
            (4, 256, None),
            (8, 256, None),
            (12, 256, None),
        ];
        let runs: Vec<Vec<f64>> = (0..self.runs)
            .map(|_| shapes.into_iter().map(rate).collect())
            .collect::<Result<_>>()?;
        header(
            out,
            &["Queues", "Threads", "Batches in flight", "Descriptors", "Against one batch"],
        )?;
        for (index, (queues, threads, in_flight)) in shapes.into_iter().enumerate() {
            let (rate, one_batch) =
                (median(&runs, |run| Some(run[index]))?, median(&runs, |run| Some(run[0]))?);
            let in_flight = in_flight.map_or("a full ring".into(), |batches| batches.to_string());
            writeln!(
                out,
                "| {queues} | {threads} | {in_flight} | {:.1} M/s | {:.1} |",
                rate / 1e6,
                rate / one_batch
            )?;
        }
        Ok(())
    }

    /// A figure is worth nothing unless the run passed.
    fn run(&self, line: &str, keys: &Path) -> Result<Timed<Value>> {
        let journals = tempfile::tempdir()?;
        let mut command = Command::new(&self.rackqual);
        command.args(line.split(' ')).args(["--format", "json", "--keys"]).arg(keys);
        let run = time_json(command.arg("--out").arg(journals.path()))?;
        bench::ensure_passed(&run.output).with_context(|| format!("rackqual {line}"))?;
        Ok(run)
    }

    fn puts(&self, peer: &Path, out: &mut impl Write) -> Result<()> {
        let line = "run --gpu 0 --check net.message-rate --set net.sizes=8,64 --set net.windows=64";
        let pair = |_| -> Result<Vec<(Value, f64)>> {
            let run = self.run(line, Path::new("unused"))?;
            let points = list(&run.output["results"][0]["sweep"]);
            let points: Vec<&Value> = points
                .filter(|point| point["target"] == "own_memory" && point["window"] == 64)
                .collect();
            let shape = |point: &&Value| {
                ["blocks", "threads", "window", "bytes", "windows"]
                    .map(|key| point[key].to_string())
                    .join(",")
            };
            let theirs = time(Command::new(peer).args(points.iter().map(shape)))?.output;
            let theirs: Vec<f64> = theirs.lines().filter_map(|line| line.parse().ok()).collect();
            ensure!(theirs.len() == points.len(), "the peer gave {} figures", theirs.len());
            Ok(points.into_iter().cloned().zip(theirs).collect())
        };
        let runs: Vec<_> = (0..self.runs).map(pair).collect::<Result<_>>()?;
        header(out, &["Senders", "Bytes", "rackqual", "NVSHMEM", "Ratio"])?;
        for (index, (point, _)) in runs[0].iter().enumerate() {
            let ours = median(&runs, |run| run.get(index)?.0["per_second"].as_f64())? / 1e6;
            let theirs = median(&runs, |run| Some(run.get(index)?.1))? / 1e6;
            let (blocks, threads, bytes) = (&point["blocks"], &point["threads"], &point["bytes"]);
            writeln!(
                out,
                "| {blocks} x {threads} | {bytes} | {ours:.1} M/s | {theirs:.1} M/s | {:.2} |",
                ours / theirs
            )?;
        }
        Ok(())
    }

    /// Lays two cables between two namespaces, one for frames and one for the agent's link.
    fn in_namespaces(&self) -> Result<()> {
        let [near, far] =
            ["near", "far"].map(|end| format!("rackqual-{}-{end}", std::process::id()));
        let [near_mac, far_mac] = MACS;
        let outcome = shell(&format!(
            "ip netns add {near}; ip netns add {far}
             ip -n {near} link add data address {near_mac} type veth peer name data address {far_mac} netns {far}
             ip -n {near} link add control type veth peer name control netns {far}
             ip -n {near} address add 192.0.2.1/30 dev control; ip -n {far} address add 192.0.2.2/30 dev control
             for end in {near} {far}; do for link in lo data control; do ip -n $end link set $link up; done; done"
        ))
        .and_then(|()| {
            let mut inside = Command::new("ip");
            inside.args(["netns", "exec", &near]).arg(std::env::current_exe()?).args(std::env::args_os().skip(1));
            ensure!(inside.args(["--facing", &far]).status()?.success(), "the veth benchmark failed");
            Ok(())
        });
        outcome.and(shell(&format!("ip netns delete {near}; ip netns delete {far}")))
    }

    fn veth(&self, far: &str, out: &mut impl Write) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (keys, state) = (folder.path().join("keys"), folder.path().join("agent"));
        let agent = |line: &str| {
            let mut command = Command::new("ip");
            command.args(["netns", "exec", far]).arg(&self.rackqual).args(["agent", "host"]);
            command.args(line.split(' ')).env("RACKQUAL_STATE", &state);
            command
        };
        let (identity, key) = (KeyFiles(keys.clone()).current()?, time(&mut agent("key"))?.output);
        ensure!(
            agent(&format!("trust {}", identity.key)).status()?.success(),
            "cannot pin our key"
        );
        link::write_private(&keys.join("agents"), &key)?;
        let mut server =
            agent(&format!("serve --listen {AGENT}")).stderr(Stdio::piped()).spawn()?;
        let mut log = BufReader::new(server.stderr.take().context("no log")?);
        log.read_line(&mut String::new())?;

        let (runtime, key) = (link::runtime()?, key.parse::<PublicKey>()?);
        let plain = |wire: &mut dyn Wire| {
            runtime.block_on(async {
                let client = Client::connect(AGENT.parse()?, &identity, &[key]).await?;
                let rate = plain_sender(&client, wire).await;
                client.close().await;
                rate
            })
        };
        let line = format!("send -g 0 -n data --to data@{AGENT} -s 64 -t 256 --frames {FRAMES}");
        let trio = |_| {
            Ok((
                self.run(&line, &keys)?,
                (
                    plain(&mut XdpWire::open("data", 0, 64)?)?,
                    plain(&mut PacketWire::open("data", 64)?)?,
                ),
            ))
        };
        let runs: Result<(Vec<_>, (Vec<_>, Vec<_>))> = (0..self.runs).map(trio).collect();
        server.kill().and_then(|()| server.wait())?;
        let (ours, (xdp, packet)) = runs?;

        let rate = metric(&ours, "send_packet_rate", "value")?;
        let verified =
            |run: &Timed<Value>| metric(std::slice::from_ref(run), "frames_verified", "value").ok();
        ensure!(
            ours.iter().all(|run| verified(run) == Some(FRAMES as f64)),
            "not every frame was verified at the first try"
        );
        header(out, &["Sender", "Frames verified", "Rate", "rackqual's ratio"])?;
        let through = ours[0].output["results"][0]["queue"]["through"].as_str().unwrap_or("?");
        let rows = [
            (format!("GPU kernel, ring, {through}"), rate),
            ("CPU, AF_XDP".into(), middle(&xdp)?),
            ("CPU, AF_PACKET".into(), middle(&packet)?),
        ];
        rows.iter().try_for_each(|(sender, own)| {
            Ok(writeln!(out, "| {sender} | {FRAMES} | {:.3} M/s | {:.3} |", own / 1e6, rate / own)?)
        })
    }
}

/// One thread makes the same frames and sends them to the same receiver. Gives its rate.
async fn plain_sender(client: &Client, wire: &mut dyn Wire) -> Result<f64> {
    client.call(&Request::Lease).await?;
    let work = Work::Receive(Receive { port: clip("data"), frames: frames(1) });
    let mut stream = client.start(Job { seed: 1, work }, 60).await?;
    let mut rate = 0.0;
    loop {
        match client.next(&mut stream.incoming, Duration::from_secs(90)).await? {
            Response::Cue(Cue::Ready) => {
                let (messages, mut frame, mut sending) =
                    (messages(&frames(1), 1)?, [0; 64], Duration::ZERO);
                let refused = |syndrome| anyhow::anyhow!("{syndrome:?}");
                // The lease is renewed between stretches, outside the timing.
                for first in (0..FRAMES).step_by(250_000) {
                    let start = Instant::now();
                    for sequence in first..first + 250_000 {
                        messages.fill(0, sequence, &mut frame);
                        while !wire.transmit(None, &[], &frame).map_err(refused)? {}
                    }
                    while !wire.flush().map_err(refused)? {}
                    sending += start.elapsed();
                    client.call(&Request::Lease).await?;
                }
                rate = FRAMES as f64 / sending.as_secs_f64();
                for cue in
                    [Cue::Written { queue: 0, first: 0, count: FRAMES, bytes: 64 }, Cue::Done]
                {
                    stream.send(&Request::Cue(cue)).await?;
                }
            }
            Response::Observed(Observation::Tally(tally)) => {
                ensure!(tally.intact == FRAMES, "{tally:?}")
            }
            Response::Finished(outcome) => return Ok(outcome.map(|()| rate)?),
            Response::Progress { .. } => {}
            other => bail!("the receiver said {other:?}"),
        }
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let out = &mut std::io::stdout().lock();
    if let Some(far) = &arguments.facing {
        return arguments.veth(far, out);
    }
    if let Some(peer) = &arguments.nvshmem {
        arguments.puts(peer, out)?;
    }
    if arguments.veth {
        arguments.in_namespaces()?;
    }
    // Last, since rackqual leaves a GPU alone while this process has a context on it.
    arguments.descriptors(out)
}
