//! `setup` and `doctor`, with an SDK made of our own headers, the stand-in and gcc.

use std::path::Path;

use super::*;

fn with_sdk() -> (Dpu, String) {
    let mut dpu = Dpu::new("");
    dpu.library = dpu.home.path("built/kernels.so");
    let sdk = dpu.home.path("sdk");
    for folder in ["tools", "include", "lib64"] {
        fs::create_dir_all(sdk.join(folder)).unwrap();
    }
    let device_headers = Path::new(env!("CARGO_MANIFEST_DIR")).join("../dpa-kernels/c/stand-in");
    for header in fs::read_dir(device_headers).unwrap().flatten() {
        fs::copy(header.path(), sdk.join("include").join(header.file_name())).unwrap();
    }
    for header in ["dev", "error", "sync_event", "version"] {
        fs::write(sdk.join(format!("include/doca_{header}.h")), "").unwrap();
    }
    fs::write(sdk.join("include/doca_dpa.h"), declarations()).unwrap();
    for name in ["doca_dpa", "doca_common", "flexio"] {
        std::os::unix::fs::symlink(stand_in(), sdk.join(format!("lib64/lib{name}.so"))).unwrap();
    }
    executable(sdk.join("tools/dpacc"), &fixture("dpacc"));
    executable(sdk.join("tools/dpa-app-attributes2blob"), "#!/bin/sh\ncp $1 $2\n");
    (dpu, format!("--sdk {}", sdk.display()))
}

fn declarations() -> String {
    format!("{}{}", doca_sys::TYPES_HEADER, doca_sys::FUNCTIONS_HEADER)
}

#[test]
fn setup_builds_kernels_that_pass_the_doctor_and_a_failed_build_keeps_them() {
    let (dpu, sdk) = with_sdk();
    let before = dpu.call(&format!("doctor {sdk}"));
    assert!(before.status == Some(3) && before.stdout.contains("run `rackqual-agent setup`"));
    assert!(dpu.says(&format!("setup {sdk}")).contains("for DOCA 3.3.0-simulated"));
    executable(dpu.home.path("sdk/tools/dpacc"), "#!/bin/sh\nexit 1\n");
    dpu.call(&format!("setup {sdk}")).assert_refused("dpacc failed");
    assert_eq!(
        dpu.says(&format!("doctor {sdk}")).lines().filter(|line| line.starts_with("ok")).count(),
        12
    );
    dpu.call("setup --sdk absent").assert_refused("install doca-devel");
}

#[test]
fn kernels_of_another_revision_are_refused() {
    let (dpu, sdk) = with_sdk();
    let newer =
        fixture("dpacc").replace("set -eu", "set -eu; sed -i 's/REVISION 1/REVISION 2/' layout.h");
    executable(dpu.home.path("sdk/tools/dpacc"), &newer);
    dpu.says(&format!("setup {sdk}"));
    assert!(
        dpu.call(&format!("doctor {sdk}")).stdout.contains("the kernels are revision 2, not 1")
    );
}

#[test]
fn the_doctor_names_a_declaration_that_differs() {
    let (mut dpu, sdk) = with_sdk();
    dpu.library = stand_in();
    for (from, to, named) in [
        ("unsigned int unit", "uint16_t unit", "doca_dpa_eu_affinity_set"),
        ("doca_dpa_thread_run(", "doca_dpa_thread_go(", "doca_dpa_thread_run"),
        ("BAD_STATE = 18", "BAD_STATE = 19", "DOCA_ERROR_BAD_STATE"),
        (
            "uint64_t doca_dpa_dev_sync_event_t",
            "uint32_t doca_dpa_dev_sync_event_t",
            "doca_dpa_dev_sync_event_t",
        ),
    ] {
        dpu.home.write("sdk/include/doca_dpa.h", declarations().replace(from, to));
        let doctor = dpu.call(&format!("doctor {sdk}"));
        assert!(
            doctor.status == Some(3) && doctor.stdout.starts_with("FAILED"),
            "{}",
            doctor.stdout
        );
        assert!(doctor.stderr.contains(named), "{}", doctor.stderr);
    }
}

#[test]
fn setup_builds_the_doca_back_end_for_either_spelling_and_names_a_declaration_that_differs() {
    let (dpu, sdk) = with_sdk();
    let (include, built) = (dpu.home.path("sdk/include"), dpu.home.path("built/send-queue.so"));
    for name in ["doca_gpunetio", "doca_eth", "doca_flow"] {
        std::os::unix::fs::symlink(stand_in(), dpu.home.path(&format!("sdk/lib64/lib{name}.so")))
            .unwrap();
    }
    for name in ["ctx", "eth_txq_gpu_data_path", "flow", "gpunetio", "gpunetio_eth_def", "mmap"] {
        fs::write(include.join(format!("doca_{name}.h")), "#include <doca_eth_txq.h>").unwrap();
    }
    fs::write(include.join("rackqual_doca_types.h"), doca_sys::TYPES_HEADER).unwrap();
    fs::write(include.join("rackqual_gpunetio_types.h"), doca_sys::NET_TYPES_HEADER).unwrap();
    let setup = |txq: &str, functions: &str| {
        let _none_yet = fs::remove_file(&built);
        fs::write(include.join("doca_eth_txq.h"), txq).unwrap();
        fs::write(include.join("rackqual_gpunetio.h"), functions).unwrap();
        let finished = dpu.call(&format!("setup {sdk}"));
        assert_eq!(finished.status, Some(0), "{}", finished.stderr);
        finished
    };
    let early = include_str!("../../../dpu-agent/doca-sim/c/stand-in/doca_eth_txq.h");
    let later = early
        .replace("_gpu(struct doca_eth_txq *txq", "_gpu(struct doca_eth_txq *txq, uint8_t on")
        .replace("_cpu(struct doca_eth_txq *txq", "_cpu(struct doca_eth_txq *txq, uint8_t on")
        .replace(
            "as_doca_ctx(struct doca_eth_txq *txq)",
            "as_ctx(struct doca_eth_txq *txq) __asm__(\"doca_eth_txq_as_doca_ctx\")",
        );
    for txq in [early, &later] {
        let finished = setup(txq, doca_sys::NET_FUNCTIONS_HEADER);
        assert!(finished.stdout.contains("send-queue.so for DOCA"), "{}", finished.stderr);
        assert!(doca_sys::NetLibrary::load(&built).unwrap().is_simulated());
    }
    let differs =
        setup(early, &doca_sys::NET_FUNCTIONS_HEADER.replace("uint16_t queues", "int queues"));
    assert!(differs.stdout.contains("was not built") && !built.exists());
    assert!(differs.stderr.contains("doca_flow_cfg_set_pipe_queues"), "{}", differs.stderr);
}
