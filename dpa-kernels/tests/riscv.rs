//! The kernels as the DPA's own instruction set, optimised as dpacc optimises them, under qemu.

#![expect(clippy::unwrap_used, reason = "helpers fail their test by panicking")]

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use rackqual_dpa::expected::Pattern;
use rackqual_dpa::{Kernel, Order, Outcome};

const WORDS: usize = 512 / 8;
const UNIT: u32 = 5;
const SEED: u64 = 11;

fn build(folder: &Path) {
    let flags = "--target=riscv64-unknown-elf -march=rv64imac -mabi=lp64 -mcmodel=medany -mno-relax \
        -O2 -flto -ffreestanding -nostdlib -fuse-ld=lld -Wall -Wextra -Wconversion -Werror \
        -Ic -Ic/stand-in c/kernels.c tests/harness.c -o";
    let mut clang = Command::new(std::env::var("CLANG").unwrap_or("clang".into()));
    assert!(clang.args(flags.split_whitespace()).arg(folder.join("k")).status().unwrap().success());
}

/// Checks the kernel's results, and gives how many blocks of instructions it executed.
fn run(folder: &Path, kernel: Kernel, repeats: u64) -> usize {
    let order = Order { ticket: 9, kernel: kernel as u64, repeats, seed: SEED };
    let pattern = Pattern::new(SEED, UNIT);
    let mut buffers = [0; 2 * WORDS];
    pattern.fill(&mut buffers[..WORDS], 0);
    let input = [bytemuck::bytes_of(&order), bytemuck::cast_slice(&buffers)].concat();
    fs::write(folder.join("input"), input).unwrap();
    let output = Command::new("qemu-riscv64")
        .args(["-d", "exec,nochain", "-D", "log", "./k"])
        .current_dir(folder)
        .stdin(File::open(folder.join("input")).unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");

    let (outcome, buffers) = output.stdout.split_at(size_of::<Outcome>());
    let outcome: Outcome = bytemuck::pod_read_unaligned(outcome);
    assert_eq!((outcome.started, outcome.finished), (9, 9));
    assert!(outcome.cycles > 0);
    let answer = kernel.answer(SEED, repeats, || Ok::<_, ()>(())).unwrap();
    assert_eq!(outcome.answer, answer.wrapping_add(UNIT.into()));
    let buffers: Vec<u64> = bytemuck::pod_collect_to_vec(buffers);
    let last = &buffers[kernel.last_buffer(repeats) * WORDS..][..WORDS];
    assert_eq!(pattern.compare_after(kernel, repeats, last), None, "{kernel:?}");
    if kernel != Kernel::Arithmetic {
        assert!(pattern.compare_after(kernel, repeats + 2, last).is_some(), "a lost pass shows");
    }
    fs::read_to_string(folder.join("log")).unwrap().lines().count()
}

#[test]
#[ignore = "needs clang, lld and qemu-riscv64"]
fn every_kernel_is_right_and_the_optimiser_has_kept_its_repeats() {
    let folder = tempfile::tempdir().unwrap();
    build(folder.path());
    for (kernel, least_a_repeat) in [
        (Kernel::ByteCopy, 512),
        (Kernel::WideCopy, WORDS / 4),
        (Kernel::Stride, WORDS / 8),
        (Kernel::Arithmetic, 1),
    ] {
        let [one, some, more] = [1, 20, 39].map(|repeats| run(folder.path(), kernel, repeats));
        assert!(some - one >= 19 * least_a_repeat, "{kernel:?}: {one} and {some} blocks");
        assert_eq!(more - some, some - one, "{kernel:?}");
    }
}
