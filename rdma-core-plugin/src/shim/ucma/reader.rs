//! Patience with a channel's reading thread, while another thread tears the connection down.
//!
//! Both races are the program's, and exist on the kernel too. Waiting keeps them from failing it.

use std::fs;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Channel;

const PATIENCE: Duration = Duration::from_millis(200);
const NOBODY: i32 = 0;

/// The thread that last read a channel.
#[derive(Default)]
pub struct Reader(AtomicI32);

impl Reader {
    pub fn note_this_thread(&self) {
        self.0.store(this_thread(), Relaxed);
    }

    /// A reader that outlasts our patience is forgotten, so that it costs only one wait.
    fn wait_while(&self, is_on_its_way: impl Fn(i32) -> bool) {
        let give_up = Instant::now() + PATIENCE;
        while let reader = self.0.load(Relaxed)
            && reader != NOBODY
            && reader != this_thread()
            && is_on_its_way(reader)
        {
            std::thread::sleep(Duration::from_micros(100));
            if Instant::now() > give_up {
                self.0.store(NOBODY, Relaxed);
            }
        }
    }
}

impl Channel {
    /// The reader may have polled the channel and be about to read. If destroying the id emptied
    /// the channel first, that read would block for ever.
    pub(super) fn wait_before_destroying(&self, id: u64) {
        let Self(queue, reader) = self;
        reader.wait_while(|_| queue.events().holds_only(|event| event.id == id));
    }

    /// The reader may be between two reads. One that has begun keeps the channel open, but one
    /// that begins after the close fails.
    pub fn wait_before_closing(&self) {
        self.1.wait_while(is_awake);
    }
}

fn this_thread() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

/// Running, or waiting for a core or a page.
fn is_awake(thread: i32) -> bool {
    let status = fs::read(format!("/proc/self/task/{thread}/stat")).unwrap_or_default();
    // The state follows the name, which may hold any byte.
    let after_name = status.rsplit(|&byte| byte == b')').next();
    matches!(after_name, Some([b' ', b'R' | b'D', ..]))
}
