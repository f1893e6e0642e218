//! `node.site`: the site's own commands, each judged by its exit status.

mod leftovers;
mod rules;
#[cfg(test)]
mod tests;
mod workload;

use rackqual_model::catalogue::{Role, Spec, Subject};
use rackqual_model::job::Job;
use rackqual_model::plan::Terms;

use self::workload::{ENDED, RUN, Request};
use crate::check::Definition;
use crate::workload::Workload;
use crate::{Check, Turn};

pub const ID: &str = "node.site";

#[derive(Default)]
pub struct SiteChecks;

pub(crate) fn definition() -> Definition<SiteChecks> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: &[Subject::Node],
            summary: "The site's own commands, each under a deadline and judged by its exit status",
            needs: "a plan that names them; as root, one that others cannot write",
            role: Role::Passive,
            observations: vec![&ENDED],
            codes: rules::CODES.into(),
            ..Spec::default()
        },
        workloads: vec![Workload::on_host(&RUN, workload::run)],
        rules: &rules::SiteRules,
        ..Definition::default()
    }
}

impl Check for SiteChecks {
    fn lack(&self, terms: &Terms) -> Option<&'static str> {
        terms.site.is_empty().then_some("the plan has no command under [site.NAME]")
    }

    /// Each runs once, before anything is loaded. They come from the plan, and never from the journal.
    fn readings(&self, turn: &Turn) -> Vec<Job> {
        let (terms, resumes) = (&turn.plan.terms, turn.history().resumptions.len());
        let has_run = |name: &String| {
            let mut own = turn.earlier_jobs().filter(|job| rules::is_of(job, name));
            own.any(|job| job.resumes == resumes || rules::gave_an_answer(job, &terms.site.0[name]))
        };
        let jobs =
            terms.due_commands().filter(|(name, _)| !has_run(name)).flat_map(|(name, own)| {
                let (name, words) = (name.clone(), own.words.clone());
                turn.on_the_host(RUN.with(Request {
                    name,
                    words,
                    deadline_seconds: own.deadline_seconds,
                }))
            });
        jobs.map(|job| Job { is_quiet: true, ..job }).collect()
    }
}
