//! `rackqual send`: a run of `net.send` alone, under the flags of NVIDIA's sample.

use anyhow::Result;
use clap::Args;
use rackqual_checks::net_send::ID;
use rackqual_model::plan::Setting;

use super::run::{self, Common, Request};

#[derive(Args)]
pub struct Arguments {
    /// The GPU: by PCI address, index or UUID [default: the nearest to the NIC]
    #[arg(short, long, value_name = "GPU")]
    gpu: Option<String>,
    /// The port to send from: by PCI address, interface or RDMA device, with @AGENT if it is an agent's
    #[arg(short, long, value_name = "NIC", required_unless_present = "simulate")]
    nic: Option<String>,
    /// The port that receives and checks every frame: PORT on this host, or PORT@AGENT
    #[arg(long, value_name = "PORT")]
    to: Option<String>,
    /// Bytes in a frame, from 60 to the port's MTU plus 14 [default: 1024]
    #[arg(short, long)]
    size: Option<String>,
    /// Threads in each block, a multiple of 32 up to 1024 [default: 256]
    #[arg(short, long)]
    threads: Option<String>,
    /// Who posts together: thread (0), warp (1) or block (2) [default: block]
    #[arg(short = 'e', long, visible_alias = "exec-scope")]
    scope: Option<String>,
    /// Have the CPU ring the doorbell
    #[arg(short, long, value_name = "0|1", num_args = 0..=1, default_missing_value = "1", value_parser = rackqual_model::units::switch)]
    proxy: Option<bool>,
    /// Have two blocks drive each queue
    #[arg(short = 'q', long, visible_alias = "shared-qp", value_name = "0|1", num_args = 0..=1, default_missing_value = "1")]
    shared: Option<String>,
    /// Send queues, 1 to 32 [default: 1]
    #[arg(long)]
    queues: Option<String>,
    /// doca, mlx5 or socket [default: the first that the port and the agent have]
    #[arg(long)]
    backend: Option<String>,
    /// Stop after this many frames, such as 10M
    #[arg(long, value_name = "N")]
    frames: Option<String>,
    /// The time limit [default: 2s, or 1min with --frames]
    #[arg(long, value_name = "D")]
    duration: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub fn execute(arguments: Arguments) -> Result<u8> {
    let duration = arguments.duration.or(arguments.frames.as_ref().map(|_| "1min".into()));
    let doorbell = arguments.proxy.map(|on| if on { "proxy" } else { "direct" }.into());
    let flags = [
        ("size", "--size", arguments.size),
        ("threads", "--threads", arguments.threads),
        ("scope", "--scope", arguments.scope),
        ("doorbell", "--proxy", doorbell),
        ("shared", "--shared", arguments.shared),
        ("queues", "--queues", arguments.queues),
        ("backend", "--backend", arguments.backend),
        ("frames", "--frames", arguments.frames),
        ("duration", "--duration", duration),
    ];
    let setting = |(key, flag, value): (&str, &str, Option<String>)| {
        Some(Setting::new(&format!("{ID}.{key}"), &value?, flag))
    };
    let request = Request {
        settings: flags
            .into_iter()
            .filter_map(setting)
            .chain([Setting::new("checks", ID, "send")])
            .collect(),
        gpus: arguments.gpu.into_iter().collect(),
        dpus: Vec::new(),
        resume: false,
        ranks: Default::default(),
        watch: None,
        nics: arguments.nic.into_iter().collect(),
        destinations: arguments.to.into_iter().collect(),
    };
    run::carry_out(&arguments.common, request)
}
