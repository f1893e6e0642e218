//! Mistakes on the command line, and nodes with nothing to test.

use crate::support::*;

#[test]
fn a_slip_is_refused_with_the_nearest_name_and_leaves_no_journal() {
    for (flags, words) in [
        ("--check gpu.hmb", "unknown check `gpu.hmb`; the nearest is `gpu.hbm`"),
        ("--check gpu.hbm --check tpu.*", "unknown check `tpu.*`"),
        ("--fault eu-dead@gpu0", "the nearest is `dpu0`"),
        ("--dpu 127.0.0.1", "unknown simulated DPU"),
        ("--set dpa.watchdog_share=100%", "from 0.1% to 90%"),
        ("--set dpa.copy.exclude=1024", "from 0 to 1023"),
        ("--dpu dpu0 --check gpu.hbm", "none of the chosen checks is for a DPU"),
        ("--duration 5", "with its unit"),
        ("--gpu gpu9", "unknown GPU `gpu9`; the nearest is `gpu0`"),
        ("--gpu 39:00.0", "the nearest is `0000:38:00.0`"),
        ("--fault bitflip@gpu0", "the nearest is `bit-flip`"),
        ("--fault hang@gup2", "the nearest is `gpu2`"),
        ("--fault hang", "KIND@DEVICE"),
        ("--profile quik", "quick"),
        ("--format jsn", "json"),
        ("--set gpu.memory.test=8-bit", "the nearest is `gpu.memory.tests`"),
        ("--set gpu.memory.tests=modulo20", "the nearest is `modulo-20`"),
        ("--set limits.hbm_latncy=1us", "the nearest is `hbm_latency`"),
        ("--set gpu.queue.queues=0", "from 1 to 32"),
        ("--plan absent.toml", "cannot read absent.toml"),
    ] {
        let site = Site::new();
        site.run(&format!("--simulate {flags}")).assert_refused(words);
        assert!(!site.path("out/n1.jsonl").exists(), "{flags}");
    }
}

#[test]
fn a_fault_needs_the_simulator() {
    Site::new().run("--fault hang@gpu0").assert_refused("--simulate");
}

#[test]
fn a_journal_is_never_overwritten() {
    let site = Site::new();
    site.run("--simulate --check gpu.queue --gpu 0");
    let first = site.journal();
    site.run("--simulate").assert_refused("out/n1.jsonl exists");
    assert!(!first.is_empty() && site.journal() == first);
}

#[test]
fn a_node_name_cannot_leave_its_folder() {
    Site::new().call("run --simulate --node ../n1").assert_refused("no slash");
}

#[test]
fn a_folder_that_cannot_be_made_is_named() {
    Site::new()
        .write("out", "")
        .run("--simulate")
        .assert_refused("cannot create the journal out/n1.jsonl");
}

/// Here there may be no driver; the GPU suite runs this where there is one.
pub fn assert_no_gpu_is_one_line_and_inconclusive() -> Report {
    let site = Site::new();
    let run =
        Finished::from(site.run_command("").env("CUDA_VISIBLE_DEVICES", "").output().unwrap());
    assert_eq!((run.status, run.stdout.as_str(), run.stderr.lines().count()), (Some(3), "", 1));
    assert!(run.stderr.contains("NVIDIA driver"), "{}", run.stderr);
    site.call("report out --format json").report("inconclusive")
}

#[test]
fn no_driver_or_no_gpu_is_one_line_and_never_a_simulation() {
    assert_eq!(assert_no_gpu_is_one_line_and_inconclusive().0["simulated"], false);
}
