//! A virtual machine whose kernel has rxe. A copy of this program finds that device there, and
//! its report comes back on the console.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::child::{self, Child};
use crate::network::{self, MTU};
use crate::options::Options;
use crate::report::{Report, Section};
use crate::rounds::Results;
use crate::rows::Row;
use crate::testbed::Place;

const BUILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/guest/build");
const PLUGIN: &str = "librxe_rs_plugin.so";
const REPORT_MARKER: &str = "section: ";

/// The interface leads to an empty hub.
const MACHINE: &str = "-accel tcg -smp 2 -m 2G -nodefaults -no-reboot -display none -serial stdio \
    -kernel /run/vmlinuz -initrd /run/initramfs -nic hubport,hubid=0,model=virtio-net-pci \
    -virtfs local,mount_tag=host,path=/,readonly=on,security_model=none,multidevs=remap";

/// With random addresses, QEMU would translate each program's code again on every run.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=1 panic=-1 mitigations=off norandmaps";

const BOOTS: usize = 4;

pub struct Guest {
    image: PathBuf,
}

impl Guest {
    pub fn prepare() -> Result<Self> {
        let image = std::env::current_exe()?.with_file_name("../guest");
        let status = Command::new(BUILD).arg(&image).status()?;
        ensure!(
            status.success(),
            "cannot build the guest; `--only wire --only local` needs none"
        );
        Ok(Self { image })
    }

    /// A guest that dies fails its own rows only.
    pub fn measure(&self, rows: &[Row], options: &Options) -> Section {
        // QEMU now and then crashes a kernel that patches its own code on two CPUs.
        let mut boots = std::iter::repeat_with(|| self.boot(rows, options)).take(BOOTS);
        let first = boots.next().expect("there is a first boot");
        let outcome = first.or_else(|error| boots.flatten().next().ok_or(error));
        let mut section = outcome.unwrap_or_else(|error| {
            eprintln!("{error:#}");
            let setup = "The guest failed.".to_owned();
            Section::new(Place::Kernel, setup, rows, &Results::default())
        });
        section.setup = format!(
            "These figures are EMULATED (QEMU, -accel tcg -cpu {}), so only their ratios mean \
             anything. {}",
            options.guest_cpu, section.setup
        );
        section
    }

    fn boot(&self, rows: &[Row], options: &Options) -> Result<Section> {
        let staging = tempfile::tempdir()?;
        self.stage(staging.path(), rows, options)?;
        network::run_on(&options.cpus()?)?;
        let mut command = Command::new("unshare");
        command
            .args(["--map-root-user", "--mount", "--net", "sh", "-ec"])
            .arg(r#"mount --bind "$0" /run; exec qemu-system-x86_64 "$@""#)
            .arg(staging.path())
            .args(MACHINE.split(' '))
            .args(["-cpu", &options.guest_cpu])
            .args(["-append", KERNEL_ARGUMENTS]);
        let probes = rows.iter().flat_map(Row::labelled_probes).count();
        let measurements = probes as u32 * options.rounds * options.seconds;
        let time_limit = Duration::from_secs(60) + measurements * Duration::from_secs(30);
        let mut qemu = Child::spawn("QEMU", &command, time_limit)?;

        let (mut shown, mut section) = (0, None);
        child::wait_for(|| {
            let has_finished = qemu.has_finished()?;
            let console = qemu.output()?;
            let lines = console[shown..].split_inclusive('\n');
            for line in lines.filter(|line| line.ends_with('\n')) {
                shown += line.len();
                match line.strip_prefix(REPORT_MARKER) {
                    Some(json) => section = serde_json::from_str::<Report>(json)?.sections.pop(),
                    None if line.contains("is not connected to host network") => {}
                    None => eprintln!("{}", line.trim_end()),
                }
            }
            Ok(has_finished || section.is_some())
        })?;
        section.context("the guest stopped before it reported")
    }

    /// Fills what QEMU will see as `/run`, where the guest's first process looks for its script. The programs
    /// go there too, because the guest hides some of the host's directories.
    fn stage(&self, run: &Path, rows: &[Row], options: &Options) -> Result<()> {
        let rxe_rs = options.rxe_rs()?;
        for (source, name) in [
            (self.image.join("vmlinuz"), "vmlinuz"),
            (self.image.join("initramfs"), "initramfs"),
            (std::env::current_exe()?, "benchmark"),
            (rxe_rs.with_file_name(PLUGIN), PLUGIN),
            (rxe_rs, "rxe-rs"),
        ] {
            fs::copy(&source, run.join(name))
                .with_context(|| format!("cannot copy {}", source.display()))?;
        }
        Ok(fs::write(run.join("guest-setup"), script(rows, options)?)?)
    }
}

fn script(rows: &[Row], options: &Options) -> Result<String> {
    let Options {
        rounds,
        seconds,
        socket_buffer,
        ..
    } = options;
    let only = rows.iter().flat_map(|row| ["--only", &row.name]);
    let flags = [
        options.no_peers.then_some("--no-peers"),
        options.against_mmsg.then_some("--against-mmsg"),
    ];
    let selection = shlex::try_join(only.chain(flags.into_iter().flatten()))?;
    Ok(format!(
        "export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
         ip link set lo up
         ip address add 192.0.2.2/24 dev eth0
         ip link set eth0 mtu {MTU} up
         rdma link add rxe0 type rxe netdev eth0
         echo {socket_buffer} >/proc/sys/net/core/rmem_max
         echo {socket_buffer} >/proc/sys/net/core/wmem_max
         /run/benchmark --json /tmp/report --rounds {rounds} --seconds {seconds} \
            --socket-buffer {socket_buffer} {selection} >/dev/null || true
         echo \"{REPORT_MARKER}$(tr -d '\\n' </tmp/report)\""
    ))
}
