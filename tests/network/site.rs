//! A small web server that remembers what it was asked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Site {
    pub address: SocketAddr,
    heads: Arc<Mutex<Vec<String>>>,
}

pub fn page(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let (body, end) = (body.as_ref(), if headers.is_empty() { "" } else { "\r\n" });
    let length = format!("content-length: {}\r\nconnection: close", body.len());
    [format!("HTTP/1.1 {status} X\r\n{headers}{end}{length}\r\n\r\n").as_bytes(), body].concat()
}

impl Site {
    /// Answers every request with `text`.
    pub fn saying(text: &'static str) -> Self {
        Self::start(move |_, _| page(200, "", text))
    }

    /// `answer` is given a request's target and body. It listens on a loopback address that is not
    /// the sandbox's own, so that clients go through the proxy. It plays both ends of a CONNECT.
    pub fn start(answer: impl Fn(&str, &[u8]) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.2:0").unwrap();
        let site = Self { address: listener.local_addr().unwrap(), heads: Arc::default() };
        let (heads, answer) = (site.heads.clone(), Arc::new(answer));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (heads, answer) = (heads.clone(), answer.clone());
                thread::spawn(move || serve(&stream, &heads, &*answer).ok());
            }
        });
        site
    }

    pub fn host(&self) -> String {
        self.address.to_string()
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// The heads of the requests since the last call. A silent connection counts as an empty one.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.heads.lock().unwrap())
    }
}

fn serve(
    mut stream: &TcpStream,
    heads: &Mutex<Vec<String>>,
    answer: &dyn Fn(&str, &[u8]) -> Vec<u8>,
) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        heads.lock().unwrap().push(head.clone());
        if head.starts_with("CONNECT") {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            continue;
        }
        let lower = head.to_lowercase();
        let length = lower.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body)?;
        return stream.write_all(&answer(head.split(' ').nth(1).unwrap_or_default(), &body));
    }
}
