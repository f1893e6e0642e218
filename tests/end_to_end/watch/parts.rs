//! Which parts are missed, and which are not.

use super::*;

impl Node {
    fn rename(&mut self, device: &str, name: &str) -> &mut Self {
        let mut all = self.recording.to_string();
        for end in ["/", "\""] {
            all = all.replace(&format!("/{device}{end}"), &format!("/{name}{end}"));
        }
        self.recording = all.parse().unwrap();
        self
    }

    /// Makes the last reading one in which `old` was `new`.
    fn rewrite(&self, old: &str, new: &str) -> &Self {
        let journal = fs::read_to_string(self.site.path(STATE)).unwrap();
        assert_has(&journal, old);
        self.site.write(STATE, journal.replace(old, new));
        self
    }

    /// Makes the last reading one that also had this sensor's fan.
    fn with_a_ninth_fan(&self) -> &Self {
        let journal = fs::read_to_string(self.site.path(STATE)).unwrap();
        let line = journal.lines().find(|it| it.contains(r#""sensor":{"name":"Fan 8 FAN7""#));
        let line = line.unwrap();
        self.rewrite(line, &format!("{line}\n{}", line.replace("FAN7", "FAN8")))
    }
}

#[test]
fn a_vanished_part_stands_when_a_check_is_dropped() {
    let mut node = Node::watched();
    node.unplug(STORAGE).finds("fail", &["part-vanished@mlx5_1"]);
    for check in ["node.health", "host.disk", "host.disk"] {
        let report = node.read(&format!("--check {check}")).report("fail");
        assert_eq!(report.blames(), ["part-vanished@mlx5_1"], "{check}");
    }
}

#[test]
fn a_port_that_is_renamed_bonded_or_lent_to_a_guest_has_not_vanished() {
    let mut node = Node::watched();
    node.rename(STORAGE, "rocep41s0f0").finds("pass", &[]);
    node.rename("mlx5_7", "mlx5_bond_0").unplug("mlx5_8").finds("pass", &[]);
    let function = text(&node.recording["links"]["sys/bus/pci/devices/0000:29:00.1"]).to_owned();
    for (file, text) in [("vendor", "0x15b3"), ("uevent", "DRIVER=vfio-pci")] {
        node.recording["files"][format!("{function}/{file}")] = text.into();
    }
    node.unplug("mlx5_2").finds("pass", &[]);
}

#[test]
fn a_plain_card_and_a_socket_are_missed_too_but_not_in_a_guest() {
    for (hypervisor, verdict, blames) in [
        ("off", "fail", &["part-vanished@00c0:01:00.0", "part-vanished@socket2"][..]),
        ("on", "pass", &[]),
    ] {
        let node = Node::watched();
        node.rewrite(r#"["pci",{"#, r#"["pci",{"00c0:01:00.0":"network 8086:1521","#);
        let journal = fs::read_to_string(node.site.path(STATE)).unwrap();
        let socket = journal.lines().find(|line| line.contains(r#"["socket1","#)).unwrap();
        node.rewrite(socket, &format!("{socket}\n{}", socket.replace("socket1", "socket2")));
        node.rewrite(r#""hypervisor":"off""#, &format!(r#""hypervisor":"{hypervisor}""#));
        node.finds(verdict, blames);
    }
}

#[test]
fn a_fan_is_missed_at_the_third_reading_without_it_unless_its_sensor_is_ignored() {
    let node = Node::watched();
    node.with_a_ninth_fan().finds("pass", &[]);
    node.finds("pass", &[]);
    node.finds("fail", &["part-vanished@fan8"]);
    node.read("--set host.chassis.ignore=FAN8").report("pass");
}
