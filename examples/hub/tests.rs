use std::{
    ffi::OsString,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use super::*;

/// A repository whose server gives these answers in turn, and then closes.
fn served(folder: &Path, answers: &'static [(&str, usize, &str)]) -> Repository {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (status, len, body) in answers {
            let (mut client, _) = listener.accept().unwrap();
            BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(client, "HTTP/1.1 {status}\r\nContent-Length: {len}\r\n\r\n{body}").unwrap();
        }
    });
    Repository { url, token: None, folder: folder.into() }
}

fn names(folder: &Path) -> Vec<OsString> {
    let mut names = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name()));
    names.sort();
    names
}

#[test]
fn a_second_run_asks_for_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let repository = served(folder.path(), &[("200 OK", 5, "whole"), ("404 -", 0, "")]);
    for _ in 0..2 {
        assert_eq!(fs::read(repository.fetch("weights").unwrap()).unwrap(), b"whole");
        assert_eq!(repository.fetch_optional("index").unwrap(), None);
    }
}

#[test]
fn a_failed_download_names_its_remedy_and_keeps_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let repository =
        served(folder.path(), &[("200 OK", 9, "cut"), ("401 -", 0, ""), ("404 -", 0, "")]);
    for remedy in ["try again", "HF_TOKEN", "check the name"] {
        let error = repository.fetch("weights").unwrap_err().to_string();
        assert!(error.contains(remedy), "{error}");
    }
    assert_eq!(names(folder.path()), [".lock"]);
}

#[test]
fn a_web_page_is_not_kept() {
    let folder = tempfile::tempdir().unwrap();
    let answers =
        &[("200 OK\r\nContent-Type: text/html; charset=utf-8", 6, "Log in"), ("200 OK", 3, "<s>")];
    let repository = served(folder.path(), answers);
    let error = repository.fetch("template").unwrap_err().to_string();
    assert!(error.contains("web page") && error.contains("try again"), "{error}");
    assert_eq!(fs::read(repository.fetch("template").unwrap()).unwrap(), b"<s>");
}

#[test]
fn the_next_download_replaces_an_interrupted_one() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(".draft"), "half of a longer file").unwrap();
    let repository = served(folder.path(), &[("200 OK", 5, "whole")]);
    assert_eq!(fs::read(repository.fetch("q8/weights").unwrap()).unwrap(), b"whole");
    assert_eq!(names(folder.path()), [".lock", "q8"]);
}

#[test]
fn a_download_waits_for_another_and_takes_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let (lock, draft) =
        (create(&folder.path().join(".lock")).unwrap(), folder.path().join(".draft"));
    FileExt::lock(&lock).unwrap();
    fs::write(&draft, "first").unwrap();
    let repository = served(folder.path(), &[("200 OK", 6, "second")]);
    let second = thread::spawn(move || fs::read(repository.fetch("weights").unwrap()).unwrap());
    thread::sleep(Duration::from_millis(200));
    fs::rename(draft, folder.path().join("weights")).unwrap();
    drop(lock);
    assert_eq!(second.join().unwrap(), b"first");
}

#[test]
fn a_path_is_no_name() {
    for path in ["../model", "/models/a", "a//b", "my models/a", "C:\\a", ""] {
        assert!(Repository::new(path).is_err(), "{path}");
    }
}
