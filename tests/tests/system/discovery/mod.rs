//! How programs find the device: by its name, its files and netlink.

mod files;
mod glibc;
mod names;
mod netlink;

use rxe_rs_tests::Suite;

pub fn register(suite: &mut Suite) {
    files::register(suite);
    glibc::register(suite);
    names::register(suite);
    netlink::register(suite);
}
