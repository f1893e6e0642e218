//! The rounds of `fabric.collective`, and what they have shown of each GPU.
//!
//! Pairs come first. They find every bad GPU at once, where halving a large team finds one in many
//! rounds, and they keep a bad GPU from stalling thousands.

use std::collections::{BTreeMap, HashMap};

use rackqual_model::codes::Code;
use rackqual_model::fabric::cluster::{Reply, Seat, Worker};
use rackqual_model::fabric::collective::{COLLECTIVE, Collective, NO_NCCL};
use rackqual_model::journal::Device;
use rackqual_model::machine::NODE;
use rackqual_model::units::Unit;
use rackqual_shared::wire::FailureKind;

use super::team::{
    Outcome, Reach, Symptom, Team, Trouble, bus_rate, own_failure, ring_peak, ring_within_node,
};
use super::{FabricCollective, RANKS};
use crate::common::fabric::{
    Conclusion, Entry, Floor, Layout, Rounds, STANDING, Standing, code_of, figure,
};
use crate::gpu_collective::workload::BUFFERS_IN_MEMORY;

const RANKS_FOR_A_SECOND: f64 = 100.0;

#[derive(Default)]
pub(super) struct Gpu {
    pub node: usize,
    /// Among its node's.
    place: usize,
    /// The first of its ports that is sound.
    pub port: Option<usize>,
    /// Its leaf's uplinks are bad, so it is tried only in pairs, which are mostly within a leaf.
    stays_near: bool,
    /// By reach: its best bus rate, and what that team should have reached.
    figures: [Option<(f64, Option<f64>)>; 3],
    pub verdict: Option<Conclusion>,
    skipped: Option<String>,
    has_passed: bool,
    most_ranks: usize,
}

impl Gpu {
    pub fn takes_part(&self) -> bool {
        self.verdict.is_none() && self.skipped.is_none()
    }
}

pub struct CollectiveScan<'a> {
    pub(super) layout: &'a Layout,
    pub(super) settings: &'a FabricCollective,
    pub(super) gpus: Vec<Gpu>,
    /// By node: whether all its ports are sound.
    is_whole: Vec<bool>,
    /// What the best pairs reach, by the class of their ports.
    pub(super) references: HashMap<usize, f64>,
    had_rails_tested: bool,
    is_complete: bool,
}

impl<'a> CollectiveScan<'a> {
    /// `is_sound` gives `None` if the rails were not tested.
    pub fn new(
        layout: &'a Layout,
        settings: &'a FabricCollective,
        is_sound: impl Fn(usize) -> Option<bool>,
        is_behind_a_bad_leaf: impl Fn(usize) -> bool,
    ) -> Self {
        let is_usable = |&port: &usize| is_sound(port).unwrap_or(layout.rail(port).is_up);
        let mut gpus = Vec::new();
        for node in 0..layout.members.len() {
            for (place, device) in layout.equipment(node).gpus.iter().enumerate() {
                let mut own =
                    layout.ports_of(node).filter(|&port| layout.ports[port].gpu == Some(place));
                let (first, port) = (own.clone().next(), own.find(is_usable));
                let stays_near = port.is_some_and(&is_behind_a_bad_leaf);
                let mut gpu = Gpu { node, place, port, stays_near, ..Gpu::default() };
                match first
                    .filter(|_| port.is_none())
                    .map(|first| (is_sound(first), &layout.rail(first).name))
                {
                    Some((None, rail)) => {
                        gpu.verdict = Some(Conclusion::new(
                            Code::PortDown,
                            rail,
                            format!("it has no link, so {} was not tested", device.name),
                        ));
                    }
                    Some(_) => gpu.skipped = Some("its rail did not pass fabric.rails".into()),
                    None => {}
                }
                gpus.push(gpu);
            }
        }
        let is_whole = |node| {
            !layout.ports_of(node).is_empty()
                && layout.ports_of(node).all(|it| is_usable(&it) && !is_behind_a_bad_leaf(it))
        };
        let is_whole = (0..layout.members.len()).map(is_whole).collect();
        Self {
            layout,
            settings,
            gpus,
            is_whole,
            references: HashMap::new(),
            had_rails_tested: layout.ports.is_empty() || is_sound(0).is_some(),
            is_complete: false,
        }
    }

    fn device(&self, rank: usize) -> &'a Device {
        let Gpu { node, place, .. } = self.gpus[rank];
        &self.layout.equipment(node).gpus[place]
    }

    fn label(&self, rank: usize) -> &'a str {
        &self.device(rank).name
    }

    /// Such as `gpu3 of n17`.
    pub(super) fn name(&self, rank: usize) -> String {
        format!("{} of {}", self.label(rank), self.layout.members[self.gpus[rank].node].name)
    }

    fn blame(&mut self, rank: usize, code: Code, message: String) {
        let port = self.gpus[rank]
            .port
            .map(|port| format!(" (its port is {})", self.layout.rail(port).name));
        let verdict = Conclusion::new(code, self.label(rank), message + &port.unwrap_or_default());
        self.gpus[rank].verdict =
            Some(if code == Code::CollectiveSlow { verdict.by_peers() } else { verdict });
    }

    /// For what its port or its cable could have done too, unless those have passed.
    pub(super) fn blame_with_its_path(&mut self, rank: usize, code: Code, message: String) {
        self.blame(rank, code, message);
        let Gpu { port, verdict, .. } = &mut self.gpus[rank];
        if let (Some(port), Some(verdict), false) = (port, verdict, self.had_rails_tested) {
            verdict.part += &format!(":{}", self.layout.rail(*port).name);
            verdict.message += "; fabric.rails can tell the port from the GPU";
        }
    }

    fn ports(&self, rank: usize, reach: Reach) -> Vec<usize> {
        match reach {
            Reach::Whole => self.layout.ports_of(self.gpus[rank].node).collect(),
            Reach::Pair | Reach::Rail => Vec::from_iter(self.gpus[rank].port),
        }
    }

    fn seats(&self, Team { reach, ranks }: &Team) -> Vec<Seat> {
        let FabricCollective { bytes, loops, patience_seconds, ref library, .. } = *self.settings;
        let seat = |(rank, &gpu): (u32, &usize)| {
            let spell =
                |port| format!("{}:{}", self.layout.rail(port).device, self.layout.rail(port).port);
            let work = COLLECTIVE.with(Collective {
                rank,
                ranks: ranks.len().try_into().unwrap_or(u32::MAX),
                operations: reach.operations(),
                bytes,
                loops,
                patience_seconds: patience_seconds + ranks.len() as f64 / RANKS_FOR_A_SECOND,
                ports: self.ports(gpu, *reach).into_iter().map(spell).collect(),
                library: library.clone(),
            });
            Seat {
                node: self.gpus[gpu].node,
                worker: Worker::FreshOnGpu(self.gpus[gpu].place),
                work,
            }
        };
        (0..).zip(ranks).map(seat).collect()
    }

    /// What the team's ring should reach, by the narrowest way into any of its nodes.
    fn peak(&self, Team { reach, ranks }: &Team) -> Option<f64> {
        let mut narrowest = f64::MAX;
        for own in ranks.chunk_by(|&a, &b| self.gpus[a].node == self.gpus[b].node) {
            let peaks =
                self.ports(own[0], *reach).into_iter().map(|port| self.layout.ports[port].peak);
            // NCCL gives a GPU the port that is nearest to it.
            narrowest = narrowest.min(peaks.take(own.len()).sum::<Option<f64>>()?);
            if own.len() > 1 {
                narrowest = narrowest.min(ring_within_node(&self.device(own[0]).info));
            }
        }
        let bytes =
            self.settings.bytes.min(self.device(ranks[0]).info.memory_bytes / BUFFERS_IN_MEMORY);
        Some(ring_peak(narrowest, ranks.len().try_into().ok()?, bytes))
    }

    /// Takes what only one rank can have caused, and says whether there was any.
    fn take_own(&mut self, team: &Team, replies: &[Reply]) -> bool {
        for (&rank, reply) in team.ranks.iter().zip(replies) {
            match reply.observations.iter().find_map(|it| it.get(&NO_NCCL)) {
                // The plan asked for this library, so its absence is no pass.
                Some(why) if self.settings.library.is_some() => {
                    self.gpus[rank].verdict = Some(Conclusion::new(Code::SoftwareError, NODE, why));
                }
                why => self.gpus[rank].skipped = why.cloned(),
            }
            self.gpus[rank].most_ranks = self.gpus[rank].most_ranks.max(team.ranks.len());
            let Some(failure) = own_failure(reply) else { continue };
            let code = match failure.kind {
                // NCCL's errors spread to the ranks that wait.
                FailureKind::Software | FailureKind::Unusable => continue,
                FailureKind::Hang => Code::CollectiveHang,
                _ => code_of(failure),
            };
            self.blame(rank, code, format!("as one of {} ranks: {failure}", team.ranks.len()));
        }
        team.ranks.iter().any(|&rank| !self.gpus[rank].takes_part())
    }

    pub(super) fn class(&self, rank: usize) -> Option<usize> {
        Some(self.layout.ports[self.gpus[rank].port?].class)
    }

    fn slowness(&self, team: &Team, rate: f64, peak: Option<f64>) -> Option<Trouble> {
        let usual = |&rank: &usize| {
            self.references.get(&self.class(rank)?).filter(|_| team.reach == Reach::Pair)
        };
        let of_like = team
            .ranks
            .iter()
            .map(|rank| usual(rank).map_or(0.0, |it| it * self.settings.like))
            .reduce(f64::min)?;
        let least = of_like.max(peak.map_or(0.0, |peak| peak * team.reach.floor()));
        let [shown, wanted] = [rate, least].map(|rate| Unit::BytesPerSecond.show(rate));
        let detail = format!("all-reduce reached {shown}, expected at least {wanted}");
        (rate < least).then_some(Trouble { symptom: Symptom::Slow, detail })
    }

    pub(super) fn judge(&mut self, team: &Team, replies: &[Reply]) -> Outcome {
        let (trouble, has_dropout) = (Trouble::among(replies), self.take_own(team, replies));
        match (trouble, bus_rate(replies)) {
            (Some(trouble), _) if trouble.symptom == Symptom::Wrong || !has_dropout => {
                Outcome::Bad(trouble)
            }
            (None, Some(rate)) if !has_dropout => {
                let peak = self.peak(team);
                if let Some(trouble) = self.slowness(team, rate, peak) {
                    return Outcome::Bad(trouble);
                }
                for &rank in &team.ranks {
                    let gpu = &mut self.gpus[rank];
                    // The first of each reach is the one with the most ranks.
                    gpu.figures[team.reach as usize].get_or_insert((rate, peak));
                    gpu.has_passed = true;
                }
                Outcome::Good
            }
            _ => Outcome::Void,
        }
    }

    pub(super) fn start<'t>(
        &self,
        rounds: &mut Rounds,
        what: &str,
        teams: impl Iterator<Item = &'t Team>,
    ) -> Vec<Vec<Reply>> {
        let groups: Vec<Vec<Seat>> = teams.map(|team| self.seats(team)).collect();
        rounds.run(&format!("{what} (teams: {})", groups.len()), groups)
    }

    fn by_rail(&self) -> Vec<Team> {
        let mut teams: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (rank, gpu) in
            self.gpus.iter().enumerate().filter(|(_, gpu)| gpu.takes_part() && gpu.has_passed)
        {
            let Some(port) = gpu.port.filter(|_| !gpu.stays_near) else { continue };
            teams
                .entry((self.layout.ports[port].plane, &self.layout.rail(port).name))
                .or_default()
                .push(rank);
        }
        // Two have met already, as a pair.
        let large = teams.into_values().filter(|ranks| ranks.len() > 2);
        large.map(|ranks| Team { reach: Reach::Rail, ranks }).collect()
    }

    /// A team for each build of node, since NCCL would join unlike nodes' rails at random.
    fn over_all(&self) -> Vec<Team> {
        let (ranks, mut teams) =
            (Vec::from_iter(0..self.gpus.len()), BTreeMap::<_, (usize, Vec<usize>)>::new());
        for own in ranks.chunk_by(|&a, &b| self.gpus[a].node == self.gpus[b].node) {
            let node = self.gpus[own[0]].node;
            if self.is_whole[node] && own.iter().all(|&rank| self.gpus[rank].takes_part()) {
                let classes: Vec<usize> =
                    self.layout.ports_of(node).map(|port| self.layout.ports[port].class).collect();
                let (nodes, ranks) = teams.entry((own.len(), classes)).or_default();
                *nodes += 1;
                ranks.extend(own);
            }
        }
        let across_nodes = teams.into_values().filter(|&(nodes, _)| nodes > 1);
        across_nodes.map(|(_, ranks)| Team { reach: Reach::Whole, ranks }).collect()
    }

    pub fn run(&mut self, rounds: &mut Rounds) {
        self.try_pairs(rounds);
        self.try_teams(rounds, "NCCL by rail", self.by_rail());
        self.try_teams(rounds, "NCCL over all", self.over_all());
        self.is_complete = !rounds.is_stopped();
    }

    /// For each node, one for each of its GPUs.
    pub fn entries(&self) -> Vec<Vec<Entry>> {
        let mut nodes: Vec<Vec<Entry>> = self.layout.members.iter().map(|_| Vec::new()).collect();
        for (rank, gpu) in self.gpus.iter().enumerate() {
            let figures = || Reach::ALL.into_iter().zip(gpu.figures);
            let floor = |(reach, figure): (Reach, Option<(f64, Option<f64>)>)| {
                Some(Floor {
                    metric: reach.metric().into(),
                    peak: figure?.1?,
                    share: reach.floor(),
                })
            };
            let is_left_out = self.is_complete && !gpu.has_passed && gpu.port.is_none();
            let left_out = is_left_out
                .then(|| "it has no port of its own, and its node was in no team".into());
            let standing = Standing {
                is_complete: self.is_complete && gpu.has_passed,
                skipped: gpu.skipped.clone().or(left_out),
                floors: figures().filter_map(floor).collect(),
                only_partner: None,
                conclusions: Vec::from_iter(gpu.verdict.clone()),
            };
            let rates =
                figures().filter_map(|(reach, it)| figure((reach.metric(), it.map(|it| it.0))));
            let ranks =
                figure((RANKS, Some(gpu.most_ranks as f64).filter(|_| gpu.skipped.is_none())));
            let observations = rates.chain(ranks).chain([STANDING.with(standing)]).collect();
            nodes[gpu.node].push(Entry { part: self.label(rank).into(), observations });
        }
        nodes
    }

    pub(super) fn skip(&mut self, rank: usize, why: &str) {
        self.gpus[rank].skipped = Some(why.into());
    }

    pub(super) fn has_passed(&self, rank: usize) -> bool {
        self.gpus[rank].has_passed
    }
}
