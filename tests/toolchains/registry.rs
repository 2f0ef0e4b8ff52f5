//! A package registry that is only a folder of files, served on a loopback port.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;

pub struct Registry {
    pub address: String,
    folder: PathBuf,
}

impl Registry {
    pub fn start(folder: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self {
            address: format!("http://{}", listener.local_addr().unwrap()),
            folder: folder.clone(),
        };
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let name = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or("/");
                let (status, body) = std::fs::read(folder.join(&name[1..]))
                    .map_or((404, Vec::new()), |body| (200, body));
                let head = format!(
                    "HTTP/1.1 {status} \r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        registry
    }

    /// After this, only a cache can serve its packages. Returns its host and port.
    pub fn empty(self) -> String {
        std::fs::remove_dir_all(self.folder).unwrap();
        self.address.replace("http://", "")
    }
}
