//! What all commands share: help, JSON, logs, pipes, the progress bar, and silence about secrets.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::FromRawFd;
use std::process::Command;
use std::ptr::null_mut;

use serde_json::{Value, json};

use crate::fixtures::{Method, PARCEL};
use crate::monitoring::monitored::Monitored;
use crate::rig::{Rig, wait_until};

/// Commands that succeed on loaded parcels under `tracker`, in this order.
const COMMANDS: [&[&str]; 12] = [
    &["run", "--once"],
    &["check"],
    &["diff"],
    &["verify"],
    &["status"],
    &["tail", "--once"],
    &["schemas", "--out", "avro"],
    &["tracker", "install", "--sql"],
    &["allow-deletes", "parcel"],
    &["resync", "parcel"],
    &["completions", "bash"],
    &["config-schema"],
];

/// Every line must be a JSON object.
#[track_caller]
fn objects(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).ok().filter(Value::is_object);
    text.lines()
        .map(|line| parse(line).unwrap_or_else(|| panic!("not a JSON object: {line}")))
        .collect()
}

#[test]
fn every_command_has_examples_and_completions() {
    let rig = Rig::new("");
    let print = |arguments: &[&str]| rig.command(arguments).succeeds().stdout;
    assert_eq!(
        print(&["--version"]),
        concat!("strandline ", env!("CARGO_PKG_VERSION"), "\n")
    );
    let (help, scripts) = (
        print(&["--help"]),
        ["bash", "zsh", "Fish"].map(|shell| print(&["completions", shell])),
    );
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = listed
        .map_while(|line| line.split_whitespace().next())
        .filter(|command| *command != "help");
    let commands: Vec<_> = commands.collect();
    assert!(commands.contains(&"allow-deletes"), "{help}");
    for command in commands {
        let help = print(&[command, "--help"]);
        let examples = help.split_once("Examples:").unwrap_or_default().1;
        assert!(examples.contains(command), "{help}");
        assert!(
            scripts.iter().all(|script| script.contains(command)),
            "{command}"
        );
    }

    let complete = "COMP_WORDS=(strandline run --on) COMP_CWORD=2; _strandline strandline --on run; echo \
         $COMPREPLY";
    fs::write(
        rig.path("complete.sh"),
        format!("{}\n{complete}", scripts[0]),
    )
    .unwrap();
    assert_eq!(
        Command::new("bash")
            .arg(rig.path("complete.sh"))
            .output()
            .unwrap()
            .stdout,
        b"--once\n"
    );
}

#[test]
fn the_schema_for_editors_knows_every_key_of_the_examples() {
    let schema = Rig::new("").command(&["config-schema"]).succeeds().stdout;
    let root: Value = serde_json::from_str(&schema).unwrap();
    assert_eq!(root["additionalProperties"], false);
    let examples = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/connector-config"));
    let files = ["", "sqlserver"]
        .into_iter()
        .flat_map(|folder| fs::read_dir(examples.join(folder)).unwrap());
    let files = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "toml"));
    for file in files {
        for (key, value) in fs::read_to_string(&file)
            .unwrap()
            .parse::<toml::Table>()
            .unwrap()
        {
            assert!(root["properties"][&key].is_object(), "{key} of {file:?}");
            let sections = value.as_array().cloned().unwrap_or(vec![value]);
            for key in sections
                .iter()
                .filter_map(toml::Value::as_table)
                .flat_map(toml::Table::keys)
            {
                assert!(
                    schema.contains(&format!("\"{key}\": {{")),
                    "{key} of {file:?}"
                );
            }
        }
    }
}

#[test]
fn with_json_every_line_is_an_object_and_no_output_has_a_secret() {
    let rig = Rig::parcels_under(Method::Tracker, "auto");
    let url = rig
        .reader_url()
        .replace(&format!(":{}@", rig.name), ":hunter2@");
    rig.execute("ALTER ROLE {name} PASSWORD 'hunter2'");
    rig.configure(&format!(
        "mask_key = 'hunter2 of the mask, and long enough to be one'
         source.url = '{url}'
         kafka.properties = {{ 'sasl.password' = 'hunter2', debug = 'conf' }}
         registry = {{ username = 'u', password = 'hunter2' }}"
    ));
    let mut shown = String::new();
    for command in COMMANDS
        .into_iter()
        .chain([["init", "--url", &url].as_slice()])
    {
        let outcome = rig
            .command(&[command, &["--json", "--log-level", "debug"]].concat())
            .succeeds();
        objects(&outcome.stderr);
        assert!(
            !objects(&outcome.stdout).is_empty(),
            "{command:?} printed nothing"
        );
        shown += &format!("{}: {outcome:?}\n", command[0]);
    }
    let connector = Monitored::ready(&rig, &["--log-level", "debug"]);
    shown.extend(["/status", "/metrics", "/readyz"].map(|page| connector.get(page).1));
    shown += &connector.process.stop().stderr;
    let records = rig
        .kafka
        .read(|topic| topic.starts_with(&rig.name))
        .into_iter()
        .filter_map(|record| record.value);
    shown.extend(records.map(|value| String::from_utf8_lossy(&value).into_owned()));
    assert_eq!(shown.lines().find(|line| line.contains("hunter2")), None);
}

#[test]
fn a_connection_string_in_the_wrong_place_is_not_repeated() {
    let rig = Rig::new("");
    for secret in [
        "postgres://reader:hunter2@127.0.0.1/shop",
        "host=127.0.0.1 password=hunter2",
    ] {
        let option = format!("--config={secret}");
        for arguments in [
            &[secret][..],
            &["init", secret],
            &["run", &option],
            &["run", "--json", "--timeout", secret],
        ] {
            let outcome = rig.command(arguments).fails(2, &["connection string"]);
            assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
        }
    }
}

#[test]
fn a_failed_run_prints_its_audit_record_even_if_it_never_began() {
    let rig = Rig::new(PARCEL);
    let _holder = rig.run_once_until("after-read");
    let outcome = rig.run_fails(1, &["in use"]);
    let ([record], [error]) = (&outcome.json_lines()[..], &objects(&outcome.stderr)[..]) else {
        panic!("{outcome:?}")
    };
    assert_eq!(
        json!([record["kind"], record["connector"], error["level"]]),
        json!(["error", rig.name, "ERROR"])
    );
    assert_eq!(record["error"], error["message"]);
}

#[test]
fn logs_are_plain_or_json_and_keep_to_their_level() {
    let rig = Rig::new(PARCEL);
    let log = |options: &[&str]| {
        rig.execute("INSERT INTO parcel DEFAULT VALUES");
        let mut connector = rig.launch(&[&["run"], options].concat()).spawn();
        // The line is logged after its cycle's end.
        (0..2).for_each(|_| connector.wait_for_fresh_cycle());
        let outcome = connector.stop();
        assert_eq!(outcome.stdout, "");
        outcome.stderr
    };
    let plain = log(&[]);
    assert!(
        plain.contains("INFO published")
            && plain.contains("events=4")
            && !plain.contains(['\x1b', '\r']),
        "{plain}"
    );
    let lines = objects(&log(&["--log-format", "JSON"]));
    let line = lines
        .iter()
        .find(|line| line["message"] == "published")
        .unwrap();
    assert!(
        line["level"] == "INFO" && line["events"] == 1 && line["timestamp"].is_string(),
        "{line}"
    );
    assert_eq!(log(&["--log-level", "error"]), "");

    let wrong_usage = rig
        .launch(&["run", "--twice"])
        .env("STRANDLINE_LOG_FORMAT", "json")
        .spawn()
        .finish();
    assert_eq!(objects(&wrong_usage.fails(2, &["--twice"]).stderr).len(), 1);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_a_full_disk_does_not() {
    let rig = Rig::parcels_under(Method::Tracker, "auto");
    let closed = || std::io::pipe().unwrap().1;
    for command in COMMANDS
        .into_iter()
        .chain([&["--help"][..], &["tail", "--from-start"]])
    {
        let mut launch = rig.launch(command).env("STRANDLINE_LOG_LEVEL", "error");
        launch.command.stdout(closed());
        assert_eq!(launch.spawn().finish().succeeds().stderr, "", "{command:?}");
    }

    let files = |directory| fs::read_dir(rig.path(directory)).unwrap().count();
    rig.command(&["schemas", "--out", "listed"]).succeeds();
    assert_eq!(
        files("avro"),
        files("listed"),
        "the closed pipe must not cut the files short"
    );

    let mut launch = rig.launch(&["run", "--json", "--config", "absent.toml"]);
    launch.command.stderr(closed());
    launch.spawn().finish().fails(2, &[]);

    let mut launch = rig.launch(&["tail", "--once"]);
    launch
        .command
        .stdout(File::options().write(true).open("/dev/full").unwrap());
    launch
        .spawn()
        .finish()
        .fails(1, &["standard output", "no space"]);
}

#[test]
fn a_terminal_shows_progress_with_rate_and_time_left() {
    let rig = Rig::new(PARCEL);
    let (mut screen, terminal) = terminal();
    let mut launch = rig
        .launch(&["run", "--once"])
        .env("TERM", "xterm")
        .pause_at("mid-read");
    launch.command.stderr(terminal);
    let mut connector = launch.spawn();
    let mut shown = Vec::new();
    let mut wait_for = |facts: &[&str]| {
        wait_until(&format!("the terminal shows {facts:?}"), || {
            // It ends with an error when there is nothing more to read for now.
            let _ = screen.read_to_end(&mut shown);
            let text = String::from_utf8_lossy(&shown);
            text.split('\r')
                .any(|frame| facts.iter().all(|fact| frame.contains(fact)))
        });
    };
    wait_for(&["read public.parcel", "1 rows", "/s"]);
    connector.advance("mid-read", "before-commit");
    wait_for(&["publish", "100%", "3 rows", "/s", "left"]);
    assert!(
        connector
            .finish_from("before-commit")
            .succeeds()
            .stdout
            .starts_with("published 3 events")
    );
}

/// A pseudo-terminal: the side that shows what was written, which never blocks, and the program's
/// side.
fn terminal() -> (File, File) {
    let (mut screen, mut terminal) = (0, 0);
    let size = libc::winsize {
        ws_row: 24,
        ws_col: 100,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the pointers are valid or null, as `openpty` allows, and both descriptors are new.
    unsafe {
        assert_eq!(
            libc::openpty(&mut screen, &mut terminal, null_mut(), null_mut(), &size),
            0
        );
        assert_eq!(libc::fcntl(screen, libc::F_SETFL, libc::O_NONBLOCK), 0);
        (File::from_raw_fd(screen), File::from_raw_fd(terminal))
    }
}
