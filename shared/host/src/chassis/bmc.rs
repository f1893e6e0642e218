//! Asks the machine's own BMC, through the kernel's IPMI device and the site's tools. No command here
//! changes anything, and none uses the network.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Bmc, Reading, Suite, output};
use crate::threads::Wait;
use crate::{Hardware, Report, Result};

const DEVICES: [&str; 3] = ["dev/ipmi0", "dev/ipmi/0", "dev/ipmidev/0"];
/// A thousand sensors take a tenth of this.
const MOST_BYTES: u64 = 1 << 20;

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
        let log = output::log_state(&output_of!(commands.log_state));
        let now = output::clock(&output_of!(commands.clock));
        let mut events = Vec::new();
        // ipmitool walks the whole log to reach its end, which can take many seconds.
        if let Some((log, now)) = log.zip(now)
            && log.may_have_grown(now, reading.lookback_seconds)
        {
            events = output::events(&output_of!(commands.events), now, reading.lookback_seconds);
        }
        events.iter().try_for_each(|event| self.report.observe(event))?;
        if reading.with_sensors || !events.is_empty() {
            let sensors = output::sensors(&output_of!(commands.sensors));
            sensors.iter().try_for_each(|sensor| self.report.observe(sensor))?;
            if sensors.is_empty() {
                return Ok(Bmc::Refused);
            }
        } else if log.is_none() {
            return Ok(Bmc::Refused);
        }
        let has_dropped_events = log.is_some_and(|log| log.has_dropped_events);
        Ok(Bmc::Answered { suite, gave_events: log.is_some() && now.is_some(), has_dropped_events })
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
