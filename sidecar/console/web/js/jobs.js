// Redriving and deleting. The server makes a plan, a person agrees to its count, and it runs as a job.
import { get, path, post } from './api.js';
import { ask, field } from './dialog.js';
import { h } from './dom.js';
import { ago, capital, count, number } from './format.js';
import { action, toast } from './parts.js';
import { links, refresh } from './router.js';

const A_FEW = 5;
const ENDED_SHOWN = 2;

export const plan = (queue, request) => post(path`/queues/${queue}/jobs`, request);
export const start = (job, rate = 0) => post(path`/jobs/${job.id}/start`, { rate });

function reopening(job, act) {
  const letters = count(job.matched, 'dead letter');
  return {
    title: job.reopens ? `Reopen ${job.conversation} and redrive ${letters}?` : `Redrive ${letters} of ${job.conversation}?`,
    body: [
      h('p', job.in_order ? 'They go back in their order, ahead of all its newer messages, with a fresh budget of attempts.' : 'They go back with a fresh budget of attempts. The queue keeps no order.'),
      job.undecodable > 0 && h('p', `${count(job.undecodable, 'dead letter')} of the queue cannot be read, and will stay.`),
    ],
    confirm: 'Reopen and redrive',
    act,
  };
}

async function question(queue, request, then) {
  const job = await plan(queue, request);
  const letters = count(job.matched, 'dead letter');
  if (!job.matched && !job.reopens) return { title: 'There is nothing to do', body: h('p', 'These dead letters have gone, or cannot be read.') };
  const act = async ({ rate }) => {
    await start(job, Number(rate ?? 0));
    then?.();
  };
  if (job.conversation) return reopening(job, act);
  if (request.action === 'delete') {
    return { title: `Delete ${letters}?`, body: h('p', 'This cannot be undone. The app will never get them.'), confirm: `Delete ${number(job.matched)}`, danger: true, act };
  }
  return {
    title: request.limit ? `Try the oldest ${letters}?` : `Redrive ${letters}?`,
    body: [
      h('p', `Each goes back to ${queue} alone, with a fresh budget of attempts. `, request.limit && 'You will see here whether they die again.'),
      job.out_of_order > 0 && h('p.warning', `${number(job.out_of_order)} will be out of order, as their conversations have gone on. “Reopen and redrive” at least keeps a conversation’s dead letters in their order.`),
      job.undecodable > 0 && h('p', `${count(job.undecodable, 'other')} cannot be read, and will stay.`),
      job.matched > A_FEW && field('Messages a second', h('input', { name: 'rate', type: 'number', min: 0.001, step: 'any', placeholder: 'No limit' }),
        'A limit spares the app, and leaves you time to cancel.'),
    ],
    confirm: `Redrive ${number(job.matched)}`,
    act,
  };
}

/** Asks whether to redrive or delete what the request picks, and calls then once that has begun. */
export const propose = (queue, request, then) => ask(question(queue, request, then), 'Counting the dead letters…');

/** The button that reopens a conversation, and redrives all its dead letters. */
export const reopenAndRedrive = (queue, conversation, then) => action('Reopen and redrive', () => propose(queue, { action: 'redrive', conversation }, then));

/** The buttons for the total letters that a filter picks. */
export const bulkActions = (queue, filter, total) => total > 0 && h('.actions',
  total > A_FEW && action(`Try ${A_FEW}`, () => propose(queue, { action: 'redrive', filter, limit: A_FEW }), 'primary'),
  action('Redrive all', () => propose(queue, { action: 'redrive', filter })),
  action('Delete all', () => propose(queue, { action: 'delete', filter }), 'risky'));

const dismissed = new Set(JSON.parse(sessionStorage.getItem('dismissed')));

function dismiss(job) {
  dismissed.add(job.id);
  sessionStorage.setItem('dismissed', JSON.stringify([...dismissed]));
  refresh();
}

export async function loadJobs(queue) {
  const { jobs } = await get(path`/queues/${queue}/jobs`);
  const running = jobs.filter((job) => job.state === 'running');
  const ended = jobs.filter((job) => job.state !== 'running').slice(0, ENDED_SHOWN);
  return { busy: running.length > 0, jobs: [...running, ...ended.filter((job) => !dismissed.has(job.id))] };
}

const cancel = (job) => post(path`/jobs/${job.id}/cancel`).then(refresh, (error) => toast(capital(error.message)));

function progress(job) {
  const verb = job.action === 'redrive' ? 'Redriving' : 'Deleting';
  return h('section.job.accent', { 'data-key': job.id },
    h('', h('strong', job.stage === 'finishing' ? 'Putting the other dead letters back in order…' : `${verb}: ${number(job.done)} of ${number(job.matched)}`),
      h('progress', { max: job.matched, value: job.done, 'aria-label': verb }),
      h('p.faint', `By ${job.actor}. It goes on if you close this page.`)),
    !job.in_order && action('Cancel', () => cancel(job)));
}

function followUp(job) {
  if (job.action !== 'redrive' || !job.done) return null;
  const watched = job.message_ids.length < job.done ? ` of the first ${job.message_ids.length}` : '';
  return job.dead_again
    ? h('a', { href: links.letters(job.queue, { since: job.began }) }, `${number(job.dead_again)}${watched} died again.`)
    : `None${watched} has died again so far. One that fails goes through its retries first.`;
}

function outcome(job) {
  const did = `${job.edited ? 'edited and ' : ''}${job.action === 'redrive' ? 'redrove' : 'deleted'}`;
  const part = `${did} ${number(job.done)} of ${number(job.matched)}. The rest are still dead letters.`;
  const headline = { done: `${capital(did)} ${count(job.done, 'message')}${job.in_order ? ' in order' : ''}`, cancelled: `Cancelled: ${part}`, failed: `Stopped: ${part}` };
  const tone = job.state === 'failed' ? 'disabled' : job.state === 'cancelled' || job.dead_again ? 'paused' : 'enabled';
  return h(`section.job.${tone}`, { 'data-key': job.id, role: 'status' },
    h('', h('strong', headline[job.state]), ' ', h('span.faint', ago(job.ended)),
      job.error && h('p', capital(job.error), '.'),
      h('p', job.out_of_order > 0 && job.done > 0 && 'Messages of ordered conversations went after newer ones. ', job.gone > 0 && `${number(job.gone)} had gone already. `, followUp(job))),
    h('button.plain', { onclick: () => dismiss(job) }, 'Dismiss'));
}

export const jobCards = (jobs) => jobs.map((job) => (job.state === 'running' ? progress(job) : outcome(job)));
