//! The fans and temperatures that the kernel's own drivers know.

use std::path::Path;
use std::time::Duration;

use rackqual_shared::linux::sysfs::{children, name};
use rackqual_shared::wire::clip;

use super::Sensor;
use crate::hardware::{number, text};
use crate::threads::Wait;
use crate::{Report, Result};

/// A chip is read over a slow bus, or through firmware.
const WAIT: Wait = Wait { step: "reading hwmon", patience: Duration::from_secs(2) };
/// Other checks read these parts, and asking a disk would wake it.
const OTHERS: [&str; 4] = ["nvme", "drivetemp", "mlx5", "amdgpu"];
/// An input with nothing wired to it reads 127, and a limit that was never set is 0 or 255.
const PLAUSIBLE_CELSIUS: std::ops::Range<u64> = 1..127;
const LOWEST_LIMIT_CELSIUS: u64 = 45;

pub fn sensors(root: &Path, report: &mut dyn Report) -> Result<Vec<Sensor>> {
    let chips = children(&root.join("sys/class/hwmon"));
    let read = WAIT.for_each(chips.len(), report, move |index, _| of_chip(&chips[index]))?;
    Ok(read.into_iter().flatten().flatten().collect())
}

fn of_chip(folder: &Path) -> Vec<Sensor> {
    let chip = text(folder, "name").unwrap_or_default();
    let sensor = |file: &Path| {
        let file = name(file);
        // The first of a CPU's is its package's, which is that of its hottest core.
        let input =
            file.strip_suffix("_input").filter(|it| chip != "coretemp" || *it == "temp1")?;
        let value = |what| number(folder, &format!("{input}_{what}"));
        let (reading, status) = if input.starts_with("fan") {
            let (speed, is_faulty) = (value("input")?, value("fault") == Some(1));
            // A header with no fan reads 0 too, and is often below its limit.
            let status = match () {
                () if is_faulty => "lcr",
                () if speed == 0 => return None,
                () if Some(speed) < value("min") => "lnc",
                () => "ok",
            };
            (clip(format_args!("{speed} RPM")), status)
        } else {
            let celsius =
                |what| Some(value(what)? / 1000).filter(|it| PLAUSIBLE_CELSIUS.contains(it));
            let now = input.starts_with("temp").then(|| celsius("input"))??;
            let is_critical =
                celsius("crit").is_some_and(|limit| limit >= LOWEST_LIMIT_CELSIUS && now >= limit);
            // A CPU's limit is where it begins to slow itself, and it is built to run there.
            let status = if chip == "coretemp" { "unc" } else { "ucr" };
            (clip(format_args!("{now} degrees C")), if is_critical { status } else { "ok" })
        };
        let label = text(folder, &format!("{input}_label"));
        let name = clip(format_args!("{chip} {}", label.as_deref().unwrap_or(input)));
        Some(Sensor { name, reading, status: clip(status), ..Sensor::default() })
    };
    let files = if OTHERS.contains(&&*chip) { Vec::new() } else { children(folder) };
    files.iter().filter_map(|file| sensor(file)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Heard, machine};

    #[test]
    fn inputs_with_nothing_wired_to_them_raise_no_alarm() {
        let files = [
            ("name", "nct6779"),
            ("fan1_input", "0"),
            ("fan1_min", "300"),
            ("fan2_input", "0"),
            ("fan2_fault", "1"),
            ("fan3_input", "200"),
            ("fan3_min", "300"),
            ("in0_input", "880"),
            ("temp1_input", "127000"),
            ("temp1_crit", "100000"),
            ("temp2_input", "40000"),
            ("temp2_crit", "0"),
            ("temp3_input", "101500"),
            ("temp3_crit", "100000"),
            ("temp3_label", "VRM"),
        ];
        let files = files.map(|(name, text)| (format!("sys/class/hwmon/hwmon0/{name}"), text));
        let (root, _) = machine(&files.each_ref().map(|(path, text)| (&**path, *text)));
        let found = sensors(root.path(), &mut Heard::default()).unwrap();
        let found: Vec<_> =
            found.iter().map(|it| format!("{} {} {}", it.name, it.reading, it.status)).collect();
        let expected = [
            "fan2 0 RPM lcr",
            "fan3 200 RPM lnc",
            "temp2 40 degrees C ok",
            "VRM 101 degrees C ucr",
        ];
        assert_eq!(found, expected.map(|it| format!("nct6779 {it}")));
    }
}
