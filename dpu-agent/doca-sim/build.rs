//! Builds the real kernels, and the real device side of a send queue, for this CPU.

fn main() {
    let kernels = "../../dpa-kernels/c";
    for watched in [kernels, "c", "../doca-sys/c", "../doca-sys/include"] {
        println!("cargo::rerun-if-changed={watched}");
    }
    let mut build = cc::Build::new();
    build.opt_level(2).include(format!("{kernels}/stand-in"));
    build
        .clone()
        // A call at each basic block is the cycle counter's tick, so times repeat on any machine.
        .flag("-fsanitize-coverage=trace-pc")
        // Rust gives these their public names: a cdylib exports no symbol from C.
        .define("rackqual_thread", "stand_in_thread")
        .define("rackqual_wake", "stand_in_wake")
        .file(format!("{kernels}/kernels.c"))
        .compile("kernels");
    build.file("c/runtime.c").compile("runtime");
    cc::Build::new()
        .includes(["c/stand-in", "../doca-sys/include"])
        .file("../doca-sys/c/txq.c")
        .compile("txq");
}
