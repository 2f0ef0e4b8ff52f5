//! The listener: one thread and one request for each connection.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use super::reply::{Block, Ending, Reply, status};
use super::request::{Format, Request, ToolResult};
use super::wire;

/// The only key that the server accepts.
pub const KEY: &str = "test-key-5b1e0c7d";

/// Stops when dropped, and then fails the test if a real API would have refused a request.
pub struct Server {
    pub port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    answer: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    requests: Mutex<Vec<Request>>,
    stopped: AtomicBool,
}

impl Server {
    pub fn script(replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies = Mutex::new(VecDeque::from_iter(replies));
        Self::start(move |_| {
            replies.lock().unwrap().pop_front().unwrap_or_else(|| status(400, "the script ran out"))
        })
    }

    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (requests, stopped) = Default::default();
        let shared = Arc::new(Shared { answer: Box::new(answer), requests, stopped });
        let server = Self { port, shared: shared.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !shared.stopped.load(SeqCst)).flatten()
            {
                let shared = shared.clone();
                // A client that hangs up is no fault of the server's.
                thread::spawn(move || shared.serve(stream).ok());
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The variables that send every provider's client here.
    pub fn env(&self) -> [(&'static str, String); 6] {
        [
            ("ANTHROPIC_BASE_URL", self.url()),
            ("OPENAI_BASE_URL", self.url() + "/v1"),
            ("GOOGLE_GEMINI_BASE_URL", self.url()),
            ("ANTHROPIC_API_KEY", KEY.into()),
            ("OPENAI_API_KEY", KEY.into()),
            ("GEMINI_API_KEY", KEY.into()),
        ]
    }

    /// The requests so far, each recorded before it is answered.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// Returns the requests so far, and forgets them.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.shared.requests.lock().unwrap())
    }

    /// Every request's newest results, in order.
    pub fn results(&self) -> Vec<ToolResult> {
        self.requests().into_iter().flat_map(|request| request.results).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopped.store(true, SeqCst);
        TcpStream::connect(("127.0.0.1", self.port)).ok();
        if !thread::panicking() {
            for request in self.take_requests() {
                assert_eq!(request.fault, None, "a real API would refuse {:#}", request.body);
            }
        }
    }
}

impl Shared {
    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(&stream);
        let mut lines = reader.by_ref().lines().map_while(Result::ok);
        let first = lines.next().unwrap_or_default();
        let path = first.split(' ').nth(1).unwrap_or_default();
        let headers: BTreeMap<String, String> = lines
            .map_while(|line| {
                line.split_once(':').map(|(k, v)| (k.to_lowercase(), v.trim().into()))
            })
            .collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |n| n.parse().unwrap())];
        reader.read_exact(&mut body)?;
        let names = ["x-api-key", "x-goog-api-key", "authorization"];
        let key = names.into_iter().find_map(|name| headers.get(name));
        let key = key.map_or("", |key| key.trim_start_matches("Bearer ")).to_owned();
        let (Some(format), Ok(body)) = (Format::at(path), serde_json::from_slice(&body)) else {
            let lists_models =
                matches!(path.split('?').next(), Some("/v1/models" | "/v1beta/models"));
            let status = if lists_models && key != KEY { 401 } else { 404 };
            return write!(stream, "HTTP/1.1 {status} \r\nconnection: close\r\n\r\n");
        };

        let request = Request::read(format, path, headers, body);
        self.requests.lock().unwrap().push(request.clone());
        let reply = match &request.fault {
            _ if key != KEY => status(401, &format!("Incorrect API key provided: {key}")),
            Some(fault) => status(400, fault),
            None => (self.answer)(&request),
        };
        send(stream, &request, reply)
    }
}

fn send(mut stream: TcpStream, request: &Request, mut reply: Reply) -> io::Result<()> {
    let (kind, body) = match (reply.raw.take(), reply.blocks.first()) {
        (Some(raw), _) => ("text/event-stream", raw),
        (_, Some(Block::Text(message))) if reply.status != 200 => {
            if reply.headers.is_empty() {
                reply.headers.push(("retry-after-ms".into(), "1".into()));
            }
            ("application/json", wire::error(request.format, reply.status, message).into())
        }
        _ => ("text/event-stream", wire::events(request, &reply).into()),
    };
    let mut head = format!("HTTP/1.1 {} \r\ncontent-type: {kind}\r\n", reply.status);
    head.extend(reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    stream.write_all(&[head.as_bytes(), b"connection: close\r\n\r\n", &body].concat())?;
    match reply.ending {
        Ending::Stall => stream.read(&mut [0]).map(drop),
        Ending::Endless => loop {
            stream.write_all(&body)?;
        },
        _ => Ok(()),
    }
}
