//! Builds the kernels with the machine's own dpacc, since no SDK may be shipped with the agent.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use doca_sys::{APP_NAME, Library};

/// Before DOCA 3.2, dpacc does not know the ConnectX-9.
const PROCESSORS: [&str; 2] =
    ["nv-dpa-bf3,nv-dpa-cx7,nv-dpa-cx8,nv-dpa-cx9", "nv-dpa-bf3,nv-dpa-cx7,nv-dpa-cx8"];
const HOST_OPTIONS: &str =
    "-hostcc-options=-fPIC -Wno-deprecated-declarations -DFLEXIO_ALLOW_EXPERIMENTAL_API";
const DEVICE_OPTIONS: &str =
    "--devicecc-options=-O2 -Wno-deprecated-declarations -DFLEXIO_DEV_ALLOW_EXPERIMENTAL_API";
/// What NVIDIA's sample asks for, to wake its threads the same way.
const ATTRIBUTES: &str = "Feature_list:\n  Generating_Empty_CQE: true\n";

pub fn build(sdk: &Path, library: &Path) -> Result<()> {
    let (sdk, library) = (std::path::absolute(sdk)?, std::path::absolute(library)?);
    let dpacc = sdk.join("tools/dpacc");
    ensure!(dpacc.exists(), "there is no {}: install doca-devel, or give --sdk", dpacc.display());
    let libraries = library_folder(&sdk)?;
    let folder = library.parent().context("--library names no file")?;
    // Beside the result, so that a failed build leaves the old kernels as they were.
    let scratch = fs::create_dir_all(folder)
        .and_then(|()| tempfile::tempdir_in(folder))
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    for (name, text) in rackqual_dpa::SOURCES.into_iter().chain([("attributes.yaml", ATTRIBUTES)]) {
        fs::write(scratch.path().join(name), text)
            .with_context(|| format!("cannot write {name}"))?;
    }
    let tool = |program: &Path| {
        let mut command = Command::new(program);
        command.current_dir(&scratch);
        command
    };

    let to_blob = sdk.join("tools/dpa-app-attributes2blob");
    let attributes = to_blob.exists().then_some("--dpa-proc-attr=attributes.blob");
    if attributes.is_some() {
        run(tool(&to_blob).args(["attributes.yaml", "attributes.blob"]))?;
    }
    let compile = |processors: &str| {
        run(tool(&dpacc)
            .args(["kernels.c", "-o", "kernels.a", "-hostcc=gcc", "-flto"])
            .arg(format!("-mcpu={processors}"))
            .arg(HOST_OPTIONS)
            .arg(DEVICE_OPTIONS)
            .arg(format!("--app-name={APP_NAME}"))
            .arg(format!("-I{}/include", sdk.display()))
            .arg(format!("-device-libs=-L{libraries} -ldoca_dpa_dev -ldoca_dpa_dev_comm"))
            .args(attributes))
    };
    compile(PROCESSORS[0]).or_else(|_| compile(PROCESSORS[1]))?;

    let mut link = tool("gcc".as_ref());
    link.args([
        "-shared",
        "-o",
        "kernels.so",
        "-Wl,--whole-archive",
        "kernels.a",
        "-Wl,--no-whole-archive",
    ]);
    // The agent finds DOCA's functions through this object, so it must need DOCA whatever it calls.
    link.args(["-Wl,--no-as-needed", "-ldoca_dpa", "-ldoca_common", "-lflexio"]);
    for folder in [libraries, format!("{}/../flexio/lib", sdk.display())] {
        link.args(["-L", &folder, "-Xlinker", "-rpath", "-Xlinker", &folder]);
    }
    run(&mut link)?;

    let built = scratch.path().join("kernels.so");
    let version = Library::load(&built)?.version().to_owned();
    fs::set_permissions(&built, Permissions::from_mode(0o755))
        .and_then(|()| fs::rename(&built, &library))
        .with_context(|| format!("cannot write {}", library.display()))?;
    crate::print(format_args!(
        "Built {} for DOCA {version}. Next: rackqual-agent doctor",
        library.display()
    ))
}

/// Debian's layout, or Red Hat's.
fn library_folder(sdk: &Path) -> Result<String> {
    let folders =
        [sdk.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH)), sdk.join("lib64")];
    let found = folders.iter().find(|folder| folder.join("libdoca_dpa.so").exists());
    Ok(found
        .with_context(|| format!("there is no libdoca_dpa.so under {}", sdk.display()))?
        .display()
        .to_string())
}

/// The tool's own messages go to stderr.
pub fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.stdin(Stdio::null()).stdout(std::io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}
