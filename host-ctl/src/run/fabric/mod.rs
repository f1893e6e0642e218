//! The other ranks of `fabric.copy`, as the supervisor sees them: something to meet.

mod star;

use std::net::SocketAddr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rackqual_shared::link;
use rackqual_shared::wire::peers::Token;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use self::star::{Loss, Star, Terms};
use super::Scene;
use crate::dpu::Credentials;
use crate::journal::{Event, Rank};
use crate::workloads::Meeting;

#[derive(Clone)]
pub struct Place {
    pub rank: u16,
    pub ranks: u16,
    /// Its place among the ranks of its host, which chooses its GPU.
    pub on_host: u16,
    /// Where rank 0 listens.
    pub leader: SocketAddr,
    pub host: String,
    /// Keeps two jobs' ranks apart.
    pub job: String,
}

enum Answer {
    Joined(Vec<Rank>),
    Met(Meeting),
    Lost(Loss),
}

/// The link has a thread of its own, which keeps it alive while the GPU works.
pub struct Hub {
    offers: Option<UnboundedSender<Token>>,
    answers: mpsc::Receiver<Answer>,
    thread: Option<JoinHandle<()>>,
}

impl Hub {
    /// `None` if some rank never came, which the journal then says.
    pub fn join(
        scene: &Scene,
        place: &Place,
        keys: &Credentials,
        gpu: &str,
    ) -> Option<(Self, Vec<Rank>)> {
        let terms = Terms {
            place: place.clone(),
            gpu: gpu.into(),
            identity: keys.identity.clone(),
            trusted: keys.pins.iter().map(|pin| pin.key).chain([keys.identity.key]).collect(),
            patience: scene.plan.parameters.rank_timeout,
        };
        let ((offers, mut inbox), (tell, answers)) = (unbounded_channel(), mpsc::channel());
        let converse = async move {
            let joined = tokio::select! {
                joined = Star::form(terms) => joined,
                None = inbox.recv() => return,
            };
            let (mut star, ranks) = match joined {
                Ok(joined) => joined,
                Err(loss) => return drop(tell.send(Answer::Lost(loss))),
            };
            let mut answer = Answer::Joined(ranks);
            while tell.send(answer).is_ok()
                && let Some(token) = inbox.recv().await
            {
                answer = tokio::select! {
                    met = star.meet(token) => met.map_or_else(Answer::Lost, Answer::Met),
                    None = inbox.recv() => break,
                };
            }
            star.leave().await;
        };
        let started = link::runtime()
            .and_then(|runtime| thread::Builder::new().spawn(move || runtime.block_on(converse)));
        let thread = started
            .map_err(|error| scene.stop.because(format!("cannot start a thread: {error}")))
            .ok()?;
        let mut hub = Self { offers: Some(offers), answers, thread: Some(thread) };
        let Answer::Joined(all) = hub.wait(scene)? else { return None };
        scene.journal().record(Event::Ranks { all: all.clone() });
        Some((hub, all))
    }

    /// Nobody comes to any meeting once a rank is lost.
    pub fn meet(&mut self, scene: &Scene, token: Token) -> Meeting {
        let sent = self.offers.as_ref().and_then(|offers| offers.send(token).ok());
        match sent.and_then(|()| self.wait(scene)) {
            Some(Answer::Met(meeting)) => meeting,
            _ => Meeting::of(Vec::new()),
        }
    }

    fn wait(&mut self, scene: &Scene) -> Option<Answer> {
        while scene.reason_to_stop().is_none() {
            match self.answers.recv_timeout(Duration::from_millis(50)) {
                Ok(Answer::Lost(Loss { rank, detail })) => {
                    scene.journal().record(Event::RankLost { rank, detail });
                    break;
                }
                Ok(answer) => return Some(answer),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.offers = None;
        None
    }
}

impl Drop for Hub {
    /// Waits until the others have heard its last words.
    fn drop(&mut self) {
        self.offers = None;
        let _ended = self.thread.take().map(JoinHandle::join);
    }
}
