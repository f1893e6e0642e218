//! The image, built and run by buildah.

use super::*;

#[test]
#[ignore = "needs Debian, root, mmdebstrap and buildah"]
fn the_image_tests_a_simulated_node_and_keeps_watch_on_a_volume() {
    let site = Site::new();
    let mut build = Command::new(in_repository("scripts/local-image"));
    let built = finish(build.arg(program()).arg(site.path("")));
    assert_eq!(built.status, Some(0), "{}", built.stderr);
    let buildah = |line: &str| {
        let mut command = Command::new("buildah");
        command.arg("--root").arg(site.path("root")).arg("--runroot").arg(site.path("run"));
        command.args(["--storage-driver", "vfs"]).args(line.split(' '));
        finish(command.env("BUILDAH_ISOLATION", "chroot"))
    };
    let image: Value = buildah("inspect --type image localhost/rackqual").stdout.parse().unwrap();
    let config = &image["OCIv1"]["config"];
    let [entry, usual] = ["Entrypoint", "Cmd"].map(|key| text(&config[key][0]));
    assert!(items(&config["Env"]).any(|it| it == "NVIDIA_DRIVER_CAPABILITIES=compute,utility"));

    buildah("from --pull-never --name pod localhost/rackqual");
    fs::create_dir(site.path("host")).unwrap();
    let volume = format!("{}:{}", site.path("host").display(), text(&config["WorkingDir"]));
    let run = |line: &str| buildah(&format!("run --volume {volume} pod -- {line}"));
    run(&format!("{entry} {usual} --simulate --profile quick --format json")).report("pass");
    assert!(site.path("host/rackqual-results").exists());
    let watch = format!("{entry} watch --once --state watch --simulate --fault port-flaps@rail2");
    assert_eq!([run(&watch).status, run(&watch).status], [Some(0), Some(1)]);
    // rackqual looks for these only when it needs them, so no run here would miss them.
    assert_has(&run("ldconfig --print-cache").stdout, "libibverbs.so.1");
    for tool in ["ethtool", "ipmi-sensors", "ipmi-sel", "bmc-device"] {
        assert_eq!(run(&format!("{tool} --version")).status, Some(0), "{tool}");
    }
}
