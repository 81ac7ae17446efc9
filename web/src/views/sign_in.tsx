import { token } from "../data/http";

export function SignIn({ onDone }: { onDone: () => void }) {
  function onSubmit(event: Event) {
    event.preventDefault();
    token.set(String(new FormData(event.currentTarget as HTMLFormElement).get("token")).trim());
    onDone();
  }
  return (
    <form class="panel sign-in" onSubmit={onSubmit}>
      <h1>This server needs a token</h1>
      <p class="quiet">
        Ask its administrator for one that may read. It is kept until you close this tab.
      </p>
      {token.get() !== null && (
        <p class="notice" role="alert">
          The server did not accept that token.
        </p>
      )}
      <input
        name="token"
        type="password"
        aria-label="Token"
        placeholder="Token"
        pattern="\s*[!-~]+\s*"
        required
        ref={(input) => input?.focus()}
      />
      <button type="submit" class="primary">
        Open
      </button>
    </form>
  );
}
