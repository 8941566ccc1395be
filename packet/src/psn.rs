//! Packet sequence numbers.

use core::{fmt, ops};

/// A 24-bit packet sequence number. It wraps, so it has no `Ord`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Psn(u32);

impl Psn {
    const MASK: u32 = (1 << 24) - 1;

    /// Keeps the low 24 bits.
    pub const fn new(value: u32) -> Self {
        Self(value & Self::MASK)
    }

    pub const fn get(self) -> u32 {
        self.0
    }

    /// How far `self` is past `other`, taking the nearer way round: negative if it is behind.
    pub const fn since(self, other: Self) -> i32 {
        (self.0.wrapping_sub(other.0) << 8) as i32 >> 8
    }
}

impl ops::Add<u32> for Psn {
    type Output = Self;

    fn add(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }
}

impl ops::Sub<u32> for Psn {
    type Output = Self;

    fn sub(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_sub(packets))
    }
}

impl fmt::Debug for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#08x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn half_the_space_is_behind() {
        assert_eq!(Psn::new(0x7f_ffff).since(Psn::new(0)), 0x7f_ffff);
        assert_eq!(Psn::new(0x80_0000).since(Psn::new(0)), -0x80_0000);
        assert_eq!(Psn::new(0xff_ffff) + 1, Psn::new(0));
    }

    proptest! {
        #[test]
        fn distance_survives_the_wrap(start: u32, step in 0..1u32 << 23) {
            let start = Psn::new(start);
            prop_assert_eq!((start + step).since(start), step as i32);
            prop_assert_eq!((start - step).since(start), -(step as i32));
        }
    }
}
