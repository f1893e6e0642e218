//! The flags of `rackqual run` that other commands check, and then pass on to one.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Command, FromArgMatches};
use rackqual_checks::Plan;
use rackqual_model::plan::{Profile, Setting};

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "What to test")]
pub struct Forwarded {
    /// How thorough to be [default: standard for a fleet, passive for a hook]
    #[arg(long, value_enum, ignore_case = true)]
    profile: Option<Profile>,
    /// Run only the checks that match, such as gpu.hbm or 'gpu.h*'
    #[arg(long = "check", value_name = "GLOB")]
    checks: Vec<String>,
    /// Also test this DPU, as each node would name it: `local`, or an address such as 192.168.100.2
    #[arg(long = "dpu", value_name = "ADDR", value_delimiter = ',')]
    dpus: Vec<String>,
    /// Also send through this port
    #[arg(long = "nic", value_name = "SEL", value_delimiter = ',')]
    nics: Vec<String>,
    /// The port that receives
    #[arg(long = "to", value_name = "PORT", value_delimiter = ',')]
    destinations: Vec<String>,
    /// The length of a burn-in; otherwise, of the load on each GPU, NIC and DPA
    #[arg(long, value_name = "D")]
    duration: Option<String>,
    /// A TOML file of expected hardware, parameters and limits
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,
    /// Also judge against this file from `rackqual baseline`
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Set any key of a plan, such as gpu.memory.tests=bit-fade
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = Setting::from_flag)]
    settings: Vec<Setting>,
    /// The node's folder of keys for its DPUs' agents [default: ~/.config/rackqual]
    #[arg(long, value_name = "DIR")]
    keys: Option<PathBuf>,
    /// Test a built-in simulated node in place of each real one
    #[arg(long)]
    pub simulate: bool,
}

/// A plan file's settings, those of `--set`, and those of the other flags. A later one wins.
pub fn in_order(
    plan: Option<&Path>,
    set: &[Setting],
    (profile, duration, checks): (Option<Profile>, Option<&str>, &[String]),
) -> Result<Vec<Setting>> {
    let flags = [
        ("profile", "--profile", profile.map(|profile| profile.to_string())),
        ("duration", "--duration", duration.map(Into::into)),
        ("checks", "--check", (!checks.is_empty()).then(|| checks.join(","))),
    ];
    let given =
        flags.into_iter().filter_map(|(key, flag, value)| Some(Setting::new(key, &value?, flag)));
    let from_file = plan.map_or(Ok(Vec::new()), Setting::from_file_to_run)?;
    Ok(from_file.into_iter().chain(set.iter().cloned()).chain(given).collect())
}

impl Forwarded {
    /// Undoes `resolve`.
    pub fn from_flags(flags: &[String]) -> Result<Self> {
        let command = Self::augment_args(Command::new("run").no_binary_name(true));
        Ok(Self::from_arg_matches(&command.try_get_matches_from(flags)?)?)
    }

    /// `--simulate` says where to test and `--baseline` how to judge, and neither says what to test.
    pub fn names_no_test(&self) -> bool {
        *self
            == Self { simulate: self.simulate, baseline: self.baseline.clone(), ..Self::default() }
    }

    /// The plan that the run will make, and all its flags but those that name files.
    pub fn resolve(&self, usual: Profile) -> Result<(Plan, Vec<String>)> {
        let mut settings = vec![Setting::new("profile", &usual.to_string(), "--profile")];
        let flags = (self.profile, self.duration.as_deref(), &self.checks[..]);
        settings.extend(in_order(self.plan.as_deref(), &self.settings, flags)?);
        let plan = Plan::new(&settings, self.simulate)?;
        if self.simulate {
            rackqual_sim::Platform::new(plan.platform.as_deref(), plan.shape)?;
        }

        let mut flags = vec![format!("--profile={}", plan.terms.profile)];
        let lists = [
            ("check", &self.checks[..]),
            ("dpu", &self.dpus),
            ("nic", &self.nics),
            ("to", &self.destinations),
            ("duration", self.duration.as_slice()),
        ];
        for (flag, values) in lists {
            flags.extend(values.iter().map(|value| format!("--{flag}={value}")));
        }
        flags.extend(self.settings.iter().map(|set| format!("--set={}={}", set.key, set.value)));
        let keys = self.keys.as_ref().map(std::path::absolute).transpose()?;
        flags.extend(keys.map(|keys| format!("--keys={}", keys.display())));
        flags.extend(self.simulate.then(|| "--simulate".into()));
        Ok((plan, flags))
    }
}
