//! How programs find the device: by its name, its files and netlink.

use rxe_rs_tests::Suite;

pub fn register(_suite: &mut Suite) {}
