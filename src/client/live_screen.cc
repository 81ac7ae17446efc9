#include "client/live_screen.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>
#include <sstream>
#include <string_view>
#include <tuple>

namespace laggard {
namespace {

// The alternate screen, no cursor, and no wrapping.
constexpr std::string_view kTakeOver = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view kGiveBack = "\x1b[?7h\x1b[?25h\x1b[?1049l";
constexpr std::array kEndingSignals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGABRT, SIGSEGV, SIGBUS};
constexpr int kResizeCheckMs = 100;

termios saved_modes;
volatile std::sig_atomic_t modes_changed = 0;

void GiveBack() {
  if (modes_changed != 0) tcsetattr(STDIN_FILENO, TCSAFLUSH, &saved_modes);
  std::ignore = write(STDOUT_FILENO, kGiveBack.data(), kGiveBack.size());
}

void EndBySignal(int number) {
  GiveBack();
  std::ignore = std::signal(number, SIG_DFL);
  std::ignore = std::raise(number);
}

// The first `columns` characters.
std::string_view Clipped(std::string_view line, int columns) {
  size_t end = 0;
  while (end < line.size() && ((line[end] & 0xc0) == 0x80 || columns-- > 0)) ++end;
  return line.substr(0, end);
}

std::string Painted(const std::string& frame) {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0) size = {24, 80, 0, 0};
  const auto count = std::ranges::count(frame, '\n');
  std::istringstream lines(frame);
  std::string painted;
  for (int row = 1; row <= size.ws_row; ++row) {
    std::string line;
    std::getline(lines, line);
    if (row == size.ws_row && count > row) {
      line = "and " + std::to_string(count - row + 1) + " more lines; --once prints all";
    }
    painted += "\x1b[" + std::to_string(row) + "H\x1b[K";
    painted += Clipped(line, size.ws_col);
  }
  return painted;
}

}  // namespace

LiveScreen::LiveScreen() : reads_keys_(tcgetattr(STDIN_FILENO, &saved_modes) == 0) {
  for (const int number : kEndingSignals) std::ignore = std::signal(number, EndBySignal);
  if (reads_keys_) {
    termios modes = saved_modes;
    modes.c_lflag &= ~(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VSUSP] = _POSIX_VDISABLE;  // the shell would get the terminal in this state
    modes_changed = 1;
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  }
  std::cout << kTakeOver << std::flush;
}

LiveScreen::~LiveScreen() {
  for (const int number : kEndingSignals) std::ignore = std::signal(number, SIG_DFL);
  GiveBack();
}

bool LiveScreen::Show(const std::string& frame, std::chrono::milliseconds duration) {
  const auto until = std::chrono::steady_clock::now() + duration;
  std::string shown;
  do {
    if (std::string painted = Painted(frame); painted != shown) {
      if (!(std::cout << painted << std::flush)) return false;
      shown = std::move(painted);
    }
    pollfd keys{reads_keys_ ? STDIN_FILENO : -1, POLLIN, 0};
    if (poll(&keys, 1, kResizeCheckMs) > 0) {
      char key = 0;
      if (read(STDIN_FILENO, &key, 1) != 1 || key == 'q') return false;
    }
  } while (std::chrono::steady_clock::now() < until);
  return true;
}

}  // namespace laggard
