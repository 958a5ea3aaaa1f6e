import { useQuery } from "../api/query.js";
import { api, everything } from "../api/session.js";
import { link } from "../route.js";
import { millis } from "../text/format.js";
import { Loaded, Page, Section, Table, When } from "../ui/parts.js";
import { STARTERS } from "./starters.js";

export function PlansPage() {
  const listing = useQuery((options) => everything((page) => api.plans.listPlans(page, options)), [], 5000);
  return (
    <Page title="Plans">
      <Section title="Start a new plan">
        <div class="plots">
          {Object.entries(STARTERS).map(([name, { title, about }]) => (
            <a key={name} class="card starter" href={link("plans", "", { new: name })} data-row>
              <b>{title}</b>
              <p class="faint">{about}</p>
            </a>
          ))}
        </div>
      </Section>
      <Section title="Stored plans">
        <Loaded query={listing}>
          {(pages) => {
            const plans = pages.flatMap((page) => page.plans);
            return plans.length === 0 ? (
              <p class="faint">
                None yet. Save one from the editor, or with <code>ripieno plan put plan.yaml</code>.
              </p>
            ) : (
              <Table columns={["Plan", "Description", ">Version", ">Stored"]}>
                {plans.map(({ name, description, version, createTime }) => (
                  <tr key={name}>
                    <td>
                      <a href={link("plans", name)} data-row>
                        {name}
                      </a>
                    </td>
                    <td class="wide faint">{description}</td>
                    <td class="number">{version}</td>
                    <td class="number faint">
                      <When ms={millis(createTime)} />
                    </td>
                  </tr>
                ))}
              </Table>
            );
          }}
        </Loaded>
      </Section>
    </Page>
  );
}
