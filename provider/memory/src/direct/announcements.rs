//! The copies that requesters have announced to a target, each with the gate page that it will touch.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use rxe_rs_packet::{Key, Qpn};

use super::cursor::Word;

/// The gate has more pages than there are seats, so some page is always named by no announcement.
pub const GATE_PAGES: usize = 512;

/// Which announced copies a change to the directory concerns.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    Key(Key),
    Qp(Qpn),
    All,
}

/// This bit of a ticket lies above every thread's ID.
const HAS_VIEWS: u32 = 1 << 31;

/// The thread that makes a copy.
#[derive(Clone, Copy, Debug)]
pub struct Requester {
    pub thread: u32,
    /// The copy may go through a view, and so may be halfway while its thread shows as stopped.
    pub has_views: bool,
}

/// Names one announced copy. Its word is never 0, and has a count above the page above the requester.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub seat: usize,
    word: u64,
}

impl Ticket {
    pub fn requester(self) -> Requester {
        Requester {
            thread: self.word as u32 & !HAS_VIEWS,
            has_views: self.word as u32 & HAS_VIEWS != 0,
        }
    }

    fn page(self) -> usize {
        (self.word >> 32) as usize % GATE_PAGES
    }
}

pub struct Announcements<'a, W> {
    pub open_page: &'a W,
    /// Each requester claims a seat, which has its ticket or 0, and then the copy's QP number above its key.
    pub seats: &'a [[W; 2]],
}

impl<W: Word> Announcements<'_, W> {
    /// The requester runs `copy` with the gate page to touch. What `copy` reads in the directory stays
    /// valid until it returns, or else that page is shut. `count` tells this copy from the seat's last.
    #[inline]
    pub fn announce(
        &self,
        (seat, requester, count): (usize, Requester, u32),
        (qpn, key): (Qpn, Key),
        copy: impl FnOnce(usize) -> bool,
    ) -> bool {
        let ([ticket, subject], page) = (&self.seats[seat], self.open_page.load(Acquire));
        subject.store(u64::from(qpn.get()) << 32 | u64::from(key.0), Release);
        let number = u64::from(count) * GATE_PAGES as u64 + page;
        let thread = requester.thread | (HAS_VIEWS * u32::from(requester.has_views));
        ticket.store(number << 32 | u64::from(thread), Release);
        W::fence(SeqCst);
        // If the target shut our page before it saw our ticket, it may reopen that page later.
        let is_done = self.open_page.load(Acquire) == page && copy(page as usize);
        ticket.store(0, Release);
        is_done
    }

    /// Lists the copies that may have missed a change which the target has just made to the directory.
    pub fn concerning(&self, subject: Subject) -> impl Iterator<Item = Ticket> {
        W::fence(SeqCst);
        (0..)
            .zip(self.seats)
            .filter_map(move |(seat, [ticket, found])| {
                let word = Some(ticket.load(Acquire)).filter(|&word| word != 0)?;
                let is_concerned = match subject {
                    Subject::Key(key) => found.load(Acquire) as u32 == key.0,
                    Subject::Qp(qpn) => (found.load(Acquire) >> 32) as u32 == qpn.get(),
                    Subject::All => true,
                };
                is_concerned.then_some(Ticket { seat, word })
            })
    }

    pub fn has_ended(&self, ticket: Ticket) -> bool {
        self.seats[ticket.seat][0].load(Acquire) != ticket.word
    }

    /// Withdraws the announcement of a requester whose process has gone.
    pub fn cancel(&self, ticket: Ticket) {
        self.seats[ticket.seat][0].update(|word| (word == ticket.word).then_some(0));
    }

    /// The target shuts the ticket's page and opens one that no ticket names, by calling `set_open`.
    /// Returns whether the copy can no longer start. Only one thread may do this at a time.
    pub fn turn_away(&self, ticket: Ticket, mut set_open: impl FnMut(usize, bool) -> bool) -> bool {
        let page = ticket.page();
        if self.open_page.load(Relaxed) != page as u64 {
            return true;
        }
        if !set_open(page, false) {
            return false;
        }
        let named = Vec::from_iter(self.concerning(Subject::All).map(Ticket::page));
        let mut others = (1..GATE_PAGES).map(|step| (page + step) % GATE_PAGES);
        if let Some(next) = others.find(|it| !named.contains(it)) {
            // If the new page fails to open, copies fail at the gate and requesters send packets.
            set_open(next, true);
            self.open_page.store(next as u64, Release);
        }
        true
    }
}
