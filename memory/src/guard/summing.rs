//! A copy that also sums its bytes for the ICRC.
//!
//! A copy waits for memory and a CRC for the multiplier, so both together take little longer than one.

use std::arch::x86_64::{
    __m128i, _mm_clmulepi64_si128, _mm_loadu_si128, _mm_set_epi64x, _mm_setzero_si128,
    _mm_storeu_si128, _mm_xor_si128,
};

use rxe_rs_packet::icrc::{PayloadSum, power};

const WORD: usize = size_of::<__m128i>();
/// The sums that are in the multiplier at once.
const SUMS: usize = 4;

/// What moves each half of a sum forward by so many words.
const fn factors(words: usize) -> [i64; 2] {
    let bits = 8 * WORD * words;
    [
        (power(bits + 32) as i64) << 1,
        (power(bits - 32) as i64) << 1,
    ]
}

#[inline]
#[target_feature(enable = "pclmulqdq")]
fn fold(sum: __m128i, [low, high]: [i64; 2], next: __m128i) -> __m128i {
    let factors = _mm_set_epi64x(high, low);
    let low = _mm_clmulepi64_si128::<0x00>(sum, factors);
    let high = _mm_clmulepi64_si128::<0x11>(sum, factors);
    _mm_xor_si128(_mm_xor_si128(low, next), high)
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`]. `len` must be a multiple of [`PayloadSum::BLOCK`].
#[target_feature(enable = "pclmulqdq")]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> Option<PayloadSum> {
    let mut sums = [_mm_setzero_si128(); SUMS];
    for start in (0..len).step_by(SUMS * WORD) {
        for (index, sum) in sums.iter_mut().enumerate() {
            let at = start + index * WORD;
            // SAFETY: the word ends within `len`.
            let word = unsafe {
                let word = _mm_loadu_si128(from.add(at).cast());
                _mm_storeu_si128(to.add(at).cast(), word);
                word
            };
            *sum = fold(*sum, const { factors(SUMS) }, word);
        }
    }
    let [first, second, third, fourth] = sums;
    let whole = fold(third, const { factors(1) }, fourth);
    let whole = fold(second, const { factors(2) }, whole);
    let whole = fold(first, const { factors(3) }, whole);
    let folded: [u8; WORD] = zerocopy::transmute!(whole);
    PayloadSum::new(len, &folded)
}

#[cfg(test)]
mod tests {
    use rxe_rs_packet::{Envelope, icrc};

    use super::super::read_summing;

    #[test]
    fn summed_payload_gives_the_icrc_of_the_whole_packet() {
        let bytes = Vec::from_iter((0..5000_u32).map(|at| (at.pow(2) >> 3) as u8));
        for (headers, len) in [(12, 1024), (28, 2048), (16, 3072), (12, 4096)] {
            let mut packet = bytes[..headers + len + icrc::LEN].to_vec();
            let (payload, sum) = (&bytes[headers + 3..][..len], None.into());
            // SAFETY: the payload is ours, and is as long as its place.
            unsafe { read_summing(payload.as_ptr(), &mut packet[headers..][..len], &sum) }.unwrap();
            assert_eq!(&packet[headers..][..len], payload);
            let envelope = Envelope::default();
            sum.get().unwrap().leave_in(&mut packet);
            icrc::Flow::default().seal_summed(&envelope, len, [&mut packet[..]]);
            assert_eq!(icrc::verify(&envelope, &packet), Some(0));
        }
    }
}
