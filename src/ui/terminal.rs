//! The real terminal: taking it over, reading its keys, and giving it back whatever happens.

use std::{
    io::{self, BufWriter, Stdout, Write},
    mem::ManuallyDrop,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use crossterm::{
    clipboard::CopyToClipboard,
    cursor,
    event::{self, DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, Event},
    execute, queue,
    style::{Attribute, Print, SetAttribute},
    terminal::{
        self, BeginSynchronizedUpdate, Clear, ClearType, EndSynchronizedUpdate, EnterAlternateScreen,
        LeaveAlternateScreen,
    },
};
use ratatui::{backend::CrosstermBackend, buffer::Buffer};
use tokio::sync::mpsc;

/// Clicks and the wheel, in SGR encoding. crossterm's own command also reports every move, and each would draw a frame.
const ENABLE_MOUSE: &str = "\x1b[?1000h\x1b[?1006h";
const STOP_CHECK: Duration = Duration::from_millis(50);

/// Keys that arrived together share one time, so that none of them passes for an answer to another.
pub struct Input {
    pub events: Vec<Event>,
    pub read_at: Instant,
}

/// Dropping it restores the terminal.
pub struct Terminal {
    /// Never dropped: ratatui's destructor prints an error, which panics on a closed terminal.
    screen: ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    input: mpsc::UnboundedReceiver<io::Result<Input>>,
    stop_reading: Arc<AtomicBool>,
    reader: Option<JoinHandle<()>>,
}

impl Terminal {
    pub fn enter(mouse: bool) -> io::Result<Self> {
        let screen = ratatui::Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?;
        let (sender, input) = mpsc::unbounded_channel();
        let mut this = Self { screen: ManuallyDrop::new(screen), input, stop_reading: Arc::default(), reader: None };
        terminal::enable_raw_mode()?;
        queue!(this.screen.backend_mut(), EnterAlternateScreen, Clear(ClearType::All), EnableBracketedPaste)?;
        this.set_mouse(mouse)?;
        let stop = this.stop_reading.clone();
        this.reader = Some(std::thread::Builder::new().name("keys".to_owned()).spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                let Some(read) = read_input().transpose() else { continue };
                let failed = read.is_err();
                if sender.send(read).is_err() || failed {
                    break;
                }
            }
        })?);
        Ok(this)
    }

    /// Safe to cancel.
    pub async fn input(&mut self) -> io::Result<Input> {
        self.input.recv().await.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        queue!(self.screen.backend_mut(), BeginSynchronizedUpdate)?;
        self.screen.draw(|frame| render(frame.buffer_mut()))?;
        execute!(self.screen.backend_mut(), EndSynchronizedUpdate)
    }

    pub fn set_mouse(&mut self, on: bool) -> io::Result<()> {
        let output = self.screen.backend_mut();
        if on { execute!(output, Print(ENABLE_MOUSE)) } else { execute!(output, DisableMouseCapture) }
    }

    pub fn ring(&mut self) -> io::Result<()> {
        execute!(self.screen.backend_mut(), Print('\x07'))
    }

    pub fn copy(&mut self, text: &str) -> io::Result<()> {
        execute!(self.screen.backend_mut(), CopyToClipboard::to_clipboard_from(text))
    }
}

impl Drop for Terminal {
    /// Errors are ignored: they mean that there is no terminal left to restore.
    fn drop(&mut self) {
        self.stop_reading.store(true, Ordering::Relaxed);
        let output = self.screen.backend_mut();
        let _ = queue!(output, EndSynchronizedUpdate, DisableMouseCapture, DisableBracketedPaste);
        let _ = queue!(output, SetAttribute(Attribute::Reset), LeaveAlternateScreen, cursor::Show);
        let _ = output.flush();
        // Half an escape sequence blocks the reader until the next key, so it is not waited for long.
        let deadline = Instant::now() + 4 * STOP_CHECK;
        while self.reader.as_ref().is_some_and(|reader| !reader.is_finished()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = terminal::disable_raw_mode();
    }
}

fn read_input() -> io::Result<Option<Input>> {
    if !event::poll(STOP_CHECK)? {
        return Ok(None);
    }
    let read_at = Instant::now();
    let mut events = vec![event::read()?];
    while event::poll(Duration::from_millis(1))? {
        events.push(event::read()?);
    }
    Ok(Some(Input { events, read_at }))
}
