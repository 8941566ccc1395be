//! `rxe-rs cluster`, `on` and `fabric`, as an ordinary user.

mod hosts;
mod links;
mod programs;

use rxe_rs_tests::Suite;

pub fn register(suite: &mut Suite) {
    hosts::register(suite);
    links::register(suite);
    programs::register(suite);
}
