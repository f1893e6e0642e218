//! Asks the machine's own BMC, through the kernel's IPMI device and the site's tools. No command here
//! changes anything, and none uses the network.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Bmc, Reading, Suite, output};
use crate::hardware::text;
use crate::threads::Wait;
use crate::{Hardware, Report, Result};

const DEVICES: [&str; 3] = ["dev/ipmi0", "dev/ipmi/0", "dev/ipmidev/0"];
/// A thousand sensors take a tenth of this.
const MOST_BYTES: u64 = 1 << 20;
/// As the commands below ask for.
const MOST_EVENTS: usize = 64;
/// A machine that is younger than the first may have crashed up to the second before it started.
const YOUTH_SECONDS: u32 = 3600;
const RESTART_SECONDS: u32 = 1800;

/// Each is a program and its arguments, with spaces between.
struct Commands {
    clock: &'static str,
    log_state: &'static str,
    events: &'static str,
    sensors: &'static str,
}

const IPMITOOL: Commands = Commands {
    clock: "ipmitool -I open sel time get",
    log_state: "ipmitool -I open sel info",
    events: "ipmitool -I open sel list last 64",
    sensors: "ipmitool -I open sdr elist",
};
/// Unless it is told the driver, FreeIPMI reaches for the hardware's ports behind the kernel's back.
const FREEIPMI: Commands = Commands {
    clock: "bmc-device -D OPENIPMI --get-sel-time",
    log_state: "ipmi-sel -D OPENIPMI --info",
    events: "ipmi-sel -D OPENIPMI -Q --sdr-cache-recreate --entity-sensor-names -v --tail=64",
    sensors: "ipmi-sensors -D OPENIPMI -Q --sdr-cache-recreate --entity-sensor-names",
};

struct Session<'a> {
    hardware: &'a dyn Hardware,
    report: &'a mut dyn Report,
    start: Instant,
    timeout: Duration,
}

/// A tool's output, or why no more can be asked.
type Answer = std::result::Result<String, Bmc>;

pub fn ask(hardware: &dyn Hardware, reading: &Reading, report: &mut dyn Report) -> Result<Bmc> {
    if !reading.freeipmi && !reading.ipmitool {
        return Ok(Bmc::NotAsked);
    }
    let mut devices = DEVICES.iter().map(|path| hardware.root().join(path));
    let Some(device) = devices.find(|device| device.exists()) else { return Ok(Bmc::NoDevice) };
    if File::options().read(true).write(true).open(device).is_err() {
        return Ok(Bmc::Denied);
    }
    let timeout = Duration::from_secs(reading.timeout_seconds.into());
    let (mut session, mut outcome) =
        (Session { hardware, report, start: Instant::now(), timeout }, Bmc::NoTool);
    for (suite, is_allowed) in
        [(Suite::FreeIpmi, reading.freeipmi), (Suite::Ipmitool, reading.ipmitool)]
    {
        match is_allowed.then(|| session.through(suite, reading)).transpose()? {
            None | Some(Bmc::NoTool) => {}
            Some(Bmc::Refused) => outcome = Bmc::Refused,
            Some(settled) => return Ok(settled),
        }
    }
    Ok(outcome)
}

fn lookback(hardware: &dyn Hardware, reading: &Reading) -> u32 {
    let uptime = text(hardware.root(), "proc/uptime");
    let uptime = uptime.and_then(|it| it.split('.').next()?.parse::<u32>().ok());
    let young = uptime.filter(|&seconds| reading.covers_a_restart && seconds < YOUTH_SECONDS);
    reading.lookback_seconds.max(young.map_or(0, |seconds| seconds + RESTART_SECONDS))
}

impl Session<'_> {
    fn through(&mut self, suite: Suite, reading: &Reading) -> Result<Bmc> {
        macro_rules! output_of {
            ($command:expr) => {
                match self.run($command)? {
                    Ok(text) => text,
                    Err(why) => return Ok(why),
                }
            };
        }
        let commands = if suite == Suite::FreeIpmi { FREEIPMI } else { IPMITOOL };
        macro_rules! has_sensors {
            () => {{
                let sensors = output::sensors(&output_of!(commands.sensors));
                sensors.iter().try_for_each(|sensor| self.report.observe(sensor))?;
                !sensors.is_empty()
            }};
        }
        // They come first, since a long log may take all the time that there is.
        let mut has_sensors = if reading.with_sensors { Some(has_sensors!()) } else { None };
        let log = output::log_state(&output_of!(commands.log_state));
        let now = output::clock(&output_of!(commands.clock));
        let mut gave_events = log.is_some() && now.is_some();
        let mut has_dropped_events = log.is_some_and(|log| log.has_dropped_events);
        let lookback = lookback(self.hardware, reading);
        // ipmitool walks the whole log to reach its end, which can take many seconds.
        if let Some((log, now)) = log.zip(now)
            && log.may_have_grown(now, lookback)
        {
            let text = output_of!(commands.events);
            let (events, listed) = (output::events(&text, now, lookback), output::entries(&text));
            events.iter().try_for_each(|event| self.report.observe(event))?;
            gave_events = listed > 0;
            let are_all_new = events.len() == output::events(&text, now, u32::MAX).len();
            has_dropped_events |= listed >= MOST_EVENTS && are_all_new && !events.is_empty();
            if has_sensors.is_none() && !events.is_empty() {
                has_sensors = Some(has_sensors!());
            }
        }
        Ok(match has_sensors.unwrap_or(log.is_some()) {
            true => Bmc::Answered { suite, gave_events, has_dropped_events },
            false => Bmc::Refused,
        })
    }

    /// The exit status is ignored, since the tools fail if any one sensor does.
    fn run(&mut self, command: &str) -> Result<Answer> {
        let words: Vec<&str> = command.split(' ').collect();
        let mut tool = match self.hardware.start(words[0], &words[1..]) {
            Ok(tool) => tool,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Err(Bmc::NoTool)),
            Err(_) => return Ok(Err(Bmc::Refused)),
        };
        let output = Mutex::new(tool.output.take());
        let read = move |_, _: &_| {
            let mut bytes = Vec::new();
            output.lock().ok()?.take()?.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
            (bytes.len() as u64 != MOST_BYTES).then(|| String::from_utf8_lossy(&bytes).into_owned())
        };
        let wait = Wait {
            step: "asking the BMC",
            patience: self.timeout.saturating_sub(self.start.elapsed()),
        };
        let answer = wait.for_each(1, self.report, read)?.pop().flatten();
        Ok(answer.ok_or(Bmc::Silent).and_then(|text| text.ok_or(Bmc::Refused)))
    }
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::path::Path;

    use tempfile::TempDir;

    use super::*;
    use crate::chassis::{Event, Sensor};
    use crate::testing::{Heard, machine};
    use crate::{Medium, Tool};

    /// A BMC with a stopped fan, at noon. With no listing of its log, that command cannot be run.
    struct Scripted(TempDir, Option<String>);

    impl Hardware for Scripted {
        fn root(&self) -> &Path {
            self.0.path()
        }

        fn allowed_cpus(&self) -> Vec<u32> {
            Vec::new()
        }

        fn pin_to(&self, _: u32) -> bool {
            false
        }

        fn nvme_health(&self, _: &str) -> io::Result<[u8; 512]> {
            Err(ErrorKind::NotFound.into())
        }

        fn open_disk(&self, _: &str) -> io::Result<Box<dyn Medium>> {
            Err(ErrorKind::NotFound.into())
        }

        fn start(&self, _: &str, arguments: &[&str]) -> io::Result<Tool> {
            let said = match arguments {
                [.., "elist"] => "FAN2 | 41h | lcr | 29.2 | 0 RPM",
                [.., "info"] => "Entries : 900",
                [.., "get"] => "05/04/2026 12:00:00",
                _ => self.1.as_ref().ok_or(ErrorKind::TimedOut)?,
            };
            Ok(Tool { output: Some(Box::new(io::Cursor::new(said.to_owned()))), process: None })
        }
    }

    fn asked(uptime: &str, times: Option<&[&str]>) -> (Bmc, Heard) {
        let (root, _) = machine(&[("dev/ipmi0", ""), ("proc/uptime", uptime)]);
        let line = |time| format!("1f | 05/04/2026 | {time} | Processor #0x09 | IERR | Asserted\n");
        let hardware = Scripted(root, times.map(|times| times.iter().map(line).collect()));
        let reading = Reading {
            freeipmi: false,
            ipmitool: true,
            with_sensors: true,
            lookback_seconds: 600,
            timeout_seconds: 600,
            covers_a_restart: true,
        };
        let mut heard = Heard::default();
        (ask(&hardware, &reading, &mut heard).unwrap(), heard)
    }

    #[test]
    fn a_log_that_never_comes_hides_no_sensor() {
        let (bmc, heard) = asked("", None);
        assert_eq!((bmc, heard.all::<Sensor>().len()), (Bmc::Refused, 1));
    }

    #[test]
    fn a_listing_that_failed_or_is_all_new_is_not_taken_for_the_whole_log() {
        let answered = |gave_events, has_dropped_events| Bmc::Answered {
            suite: Suite::Ipmitool,
            gave_events,
            has_dropped_events,
        };
        let mut times = ["11:59:00"; MOST_EVENTS];
        assert_eq!(asked("", Some(&[])).0, answered(false, false));
        assert_eq!(asked("", Some(&times)).0, answered(true, true));
        times[0] = "09:00:00";
        assert_eq!(asked("", Some(&times)).0, answered(true, false));
    }

    #[test]
    fn what_crashed_a_machine_that_has_just_started_counts() {
        let events = |uptime| asked(uptime, Some(&["11:25:00"])).1.all::<Event>().len();
        assert_eq!(["900.52 80.00", "86400.00 80.00"].map(events), [1, 0]);
    }
}
