// What keeps a queue from being protected or worked on, as the status lists it.
import { h } from './dom.js';
import { capital } from './format.js';

// For each cause: its label, what it says of a queue, and what to do.
const CAUSES = new Map([
  ['lost', ['Messages lost', 'may have lost messages', 'Find the policy or the person that deleted it.']],
  ['missing', ['Missing', 'does not exist', 'Make it again. If it is gone for good, stop its sidecars and run “antidote retire”.']],
  ['holding_back', ['Holding back', 'is holding back', 'It reads nothing new until there is room again.']],
  ['not_reading', ['Not reading', 'is not being read', 'The sidecar keeps trying. “antidote check” prints the permissions that it needs.']],
  ['disorder', ['Order not kept', 'cannot keep its order', 'Its messages are still offered.']],
  ['unguarded', ['Unguarded', 'has an unguarded consumer', 'Its messages get no retries or dead letters from antidote, and disabling the queue does not stop it.']],
  ['refused', ['Consumer refused', 'has a consumer that is refused', 'It cannot be guarded, and require_guard is set, so it gets no message.']],
  ['stuck', ['Stuck', 'is stuck', 'Look for a handler that hangs, or that ends without an ack or a nack.']],
  ['too_large', ['Message too large', 'has a message that is too large to copy', 'Others go on. Raise the broker’s max_message_size by 256 KiB.']],
  ['drained', ['Drained', 'has a sidecar that was drained and never stopped', 'Restart that sidecar.']],
  ['unused', ['Listener unused', 'has a listener that no app uses', 'An app that connects to the broker itself is not protected.']],
  ['stale_config', ['Old settings', 'runs with old settings', 'Mend the configuration, or restart the sidecar if the change needs that.']],
]);

function describe({ cause, why, replicas = [] }) {
  const [label, short, advice] = CAUSES.get(cause) ?? ['In trouble', 'is in trouble'];
  return { rank: 0, tone: 'disabled', label, short, advice, why, replicas };
}

/** The gravest trouble of a queue or of the sidecars, or null. */
export const gravest = (troubles = []) => (troubles.length ? describe(troubles[0]) : null);

/** A section for each trouble. */
export const troubleSections = (troubles = []) => troubles.map(describe).map(({ tone, label, why, advice, replicas }) => (
  h(`section.incident.${tone}`, { 'data-key': label + why },
    h('header', h('',
      h('h2', label, ' ', replicas.length > 0 && h('span.faint', `on ${replicas.join(', ')}`)),
      h('p', capital(why), '.'), h('p.faint', advice))))));

export const NEVER_GUARDED = 'No sidecar has ever guarded this queue under this prefix, or it was retired. If one should guard it, check broker.prefix, and the vhost or account.';

/** The question for a dialog that says why a queue which was just disabled may still be read. */
export const unstopped = ({ queue, warnings }) => ({
  title: `Messages of ${queue} may still flow`,
  body: warnings.map((warning) => h('p.warning', capital(warning), '.')),
});
