//! Chromium with a window of 1280 by 800, driven over a pipe. It can reach nothing but files.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;

use super::*;

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    sent: u64,
    folder: String,
}

impl Browser {
    pub fn start(site: &Site) -> Self {
        let mut process = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(["--headless", "--disable-gpu", "--remote-debugging-pipe"])
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"])
            .arg(format!("--user-data-dir={}", site.path("chromium").display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let folder = format!("file://{}", site.path("").display());
        let mut browser = Self { process, replies, session: Value::Null, sent: 0, folder };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", attach)["sessionId"].take();
        let window = json!({"width": 1280, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", window);
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser
    }

    /// Any error that the page logs on the way fails the test.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.sent += 1;
        let mut request = json!({"id": self.sent, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.process.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let mut reply: Value =
                serde_json::from_slice(bytes.strip_suffix(&[0]).unwrap()).unwrap();
            let is_an_error = reply["params"]["entry"]["level"] == "error";
            assert!(reply["method"] != "Runtime.exceptionThrown" && !is_an_error, "{reply}");
            if reply["id"] == self.sent {
                return reply["result"].take();
            }
        }
    }

    fn try_eval(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        self.call("Runtime.evaluate", params)
    }

    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Value {
        let mut outcome = self.try_eval(script);
        assert!(outcome["exceptionDetails"].is_null(), "{script}: {outcome}");
        outcome["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_for(&mut self, condition: &str) -> &mut Self {
        let start = Instant::now();
        while self.try_eval(condition)["result"]["value"] != true {
            assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting for {condition}");
            std::thread::sleep(Duration::from_millis(10));
        }
        self
    }

    /// Does something that leads to another page, and waits until that is drawn.
    #[track_caller]
    pub fn leave(&mut self, act: impl FnOnce(&mut Self)) -> &mut Self {
        self.eval("document.querySelector('main > div')?.setAttribute('data-old', '')");
        act(self);
        self.wait_for("document.querySelector('main > div:not([data-old])') !== null")
    }

    pub fn load(&mut self, file: &str) -> &mut Self {
        self.call("Page.navigate", json!({"url": "about:blank"}));
        self.wait_for("location.href === 'about:blank'");
        self.call("Page.navigate", json!({"url": format!("{}{file}", self.folder)}));
        self.wait_for("location.protocol === 'file:' && document.readyState === 'complete'")
    }

    /// A fresh load of `page.html`.
    pub fn open(&mut self, fragment: &str) -> &mut Self {
        self.load(&format!("page.html{fragment}"));
        self.wait_for("document.querySelector('main > div') !== null")
    }

    pub fn back(&mut self) -> &mut Self {
        self.leave(|browser| drop(browser.eval("history.back()")))
    }

    pub fn reload(&mut self) -> &mut Self {
        self.leave(|browser| drop(browser.call("Page.reload", json!({}))))
    }

    /// Moves the mouse onto the first element that matches and whose markup holds `words`.
    #[track_caller]
    pub fn point_at(&mut self, selector: &str, words: &str) -> Value {
        let mut place = self.eval(&format!(
            "(() => {{ const it = [...document.querySelectorAll({})].find((it) => it.outerHTML.includes({}));
            it.scrollIntoView({{block: 'nearest'}});
            const box = it.getClientRects()[0];
            return {{x: box.x + box.width / 2, y: box.y + box.height / 2, type: 'mouseMoved'}}; }})()",
            json!(selector),
            json!(words)
        ));
        self.call("Input.dispatchMouseEvent", place.clone());
        (place["button"], place["clickCount"]) = ("left".into(), 1.into());
        place
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str, words: &str) -> &mut Self {
        let mut place = self.point_at(selector, words);
        for kind in ["mousePressed", "mouseReleased"] {
            place["type"] = kind.into();
            self.call("Input.dispatchMouseEvent", place.clone());
        }
        self
    }

    #[track_caller]
    pub fn follow(&mut self, words: &str) -> &mut Self {
        self.leave(|browser| {
            browser.click("a", words);
        })
    }

    pub fn type_in(&mut self, text: &str) -> &mut Self {
        self.click("input", "").eval("document.activeElement.select()");
        self.call("Input.insertText", json!({"text": text}));
        self
    }

    pub fn press_enter(&mut self) {
        let key =
            json!({"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13});
        self.call("Input.dispatchKeyEvent", key);
    }

    /// One property of each element that matches.
    pub fn each(&mut self, selector: &str, property: &str) -> Vec<String> {
        let script = format!(
            "[...document.querySelectorAll({})].map((it) => String({property}))",
            json!(selector)
        );
        items(&self.eval(&script)).map(|it| text(it).to_owned()).collect()
    }

    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        self.each(selector, "it.textContent")
    }

    pub fn count(&mut self, selector: &str) -> usize {
        self.each(selector, "1").len()
    }

    /// Each of `words` is in the markup of what was drawn.
    #[track_caller]
    pub fn shows(&mut self, words: &[&str]) -> &mut Self {
        let markup = self.each("main", "it.innerHTML").concat();
        for words in words {
            assert!(markup.contains(words), "no `{words}` in {markup}");
        }
        self
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium ends when its pipe does.
        self.process.stdin.take();
        let _already_gone = self.process.wait();
    }
}
