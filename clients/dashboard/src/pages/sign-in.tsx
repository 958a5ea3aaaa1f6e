import { useAction } from "../api/query.js";
import { key, signIn } from "../api/session.js";
import { Field, Submit, submitted } from "../forms/dialog.js";
import { t } from "../text/i18n.js";
import { Alert, Hint, useTitle } from "../ui/parts.js";

export function SignInPage() {
  const action = useAction();
  useTitle(t("Sign in"));
  const submit = submitted((answers) => action.start(() => signIn(answers("key").trim(), answers("remember") !== "")));
  return (
    <form class="card stack sign-in" onSubmit={submit}>
      <h1>{t("Sign in")}</h1>
      <p>{key.value ? t("The server no longer accepts your key.") : t("This server needs a key.")}</p>
      <Field label={t("Key")}>
        <input name="key" type="password" autocomplete="current-password" required autofocus />
      </Field>
      <label class="check">
        <input name="remember" type="checkbox" /> {t("Stay signed in on this device")}
      </label>
      <Alert text={action.error} />
      <Submit busy={action.busy}>{t("Sign in")}</Submit>
      <Hint text={t("An admin makes one with `ripieno key create NAME --role viewer`.")} />
    </form>
  );
}
