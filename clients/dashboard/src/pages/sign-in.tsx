import { useAction } from "../api/query.js";
import { key, signIn } from "../api/session.js";
import { Field, submitted } from "../ui/forms.js";
import { Alert, useTitle } from "../ui/parts.js";

export function SignInPage() {
  const action = useAction();
  useTitle("Sign in");
  const submit = submitted((answers) => action.start(() => signIn(answers("key").trim(), answers("remember") !== "")));
  return (
    <form class="card stack sign-in" onSubmit={submit}>
      <h1>Sign in</h1>
      <p>{key.value ? "The server no longer accepts your key." : "This server needs a key."}</p>
      <Field label="Key">
        <input name="key" type="password" autocomplete="current-password" required autofocus />
      </Field>
      <label class="line">
        <input name="remember" type="checkbox" /> Stay signed in on this device
      </label>
      <Alert text={action.error} />
      <button class="primary" disabled={action.busy}>
        Sign in
      </button>
      <p class="faint">
        An admin makes one with <code>ripieno key create NAME --role viewer</code>.
      </p>
    </form>
  );
}
