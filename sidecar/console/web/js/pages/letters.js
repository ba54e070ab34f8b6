// The dead letters of a group, a search or a span of time, and what can be done with all of them.
import { get, path } from '../api.js';
import { h } from '../dom.js';
import { at, clock, count, number, size, words } from '../format.js';
import { histogram } from '../histogram.js';
import { bulkActions, jobCards, loadJobs } from '../jobs.js';
import { crumbs, currentPage, empty, notice, pager, searchBox, table } from '../parts.js';
import { readingNotes } from '../queue.js';
import { hereWith, links } from '../router.js';
import { groupName, groupingName } from './groups.js';

const filterOf = ({ by, key, search, since, until }) => ({ by: key === undefined ? undefined : by, key, search, since, until });

/** Warns that what is redriven will only wait. */
export const stoppedNotice = (status) => status && status.state !== 'enabled' && notice(status.state,
  h('a', { href: links.queue(status.name) }, `${status.name} is ${status.state}`), ', so what you redrive will wait in it.');

function span({ since, until }) {
  const text = [since && `from ${clock(since)}`, until && `until ${clock(until)}`].filter(Boolean).join(' ');
  return text && h('a.chip', { href: hereWith({ since: null, until: null }), title: 'Show any time' }, `Died ${text}`, h('span', { 'aria-hidden': 'true' }, '×'));
}

function rows(queue, letters, oneError) {
  return table('letters', [
    ['Message', (l) => [
      h('a.name.cover', { href: links.letter(queue, l.id) }, l.message_id),
      !oneError && l.error && h('p.clamp.small', l.error),
      h('p.preview', l.preview || size(l.body_bytes)),
    ], 'lead'],
    ['Reason', (l) => words(l.reason), 'when'],
    ['Attempts', (l) => l.attempts, 'number'],
    ['Died', (l) => at(l.dead_at), 'when.end'],
  ], letters, (l) => l.id);
}

function nothing(queue, { key, search, since, until }) {
  if (search || since || until) return empty('Nothing matches', 'A search looks for the text as it is, in any case, in subjects, errors, headers and bodies. An id must be given whole.');
  return empty(key === undefined ? 'No dead letters' : 'This group is empty now', h('a', { href: links.queue(queue) }, `Back to ${queue}`));
}

export const letters = {
  async load({ queue, query }) {
    const [{ queues }, found, { jobs, busy }] = await Promise.all([
      get('/queues'), get(path`/queues/${queue}/dead-letters`, { ...filterOf(query), ...currentPage() }), loadJobs(queue),
    ]);
    // A message's page comes back here once the message is dealt with.
    sessionStorage.setItem(`list ${queue}`, links.letters(queue, query));
    return { status: queues.find((q) => q.name === queue), found, jobs, busy: busy || !found.reading.complete };
  },

  title: (_, { queue }) => `Dead letters of ${queue}`,

  view({ status, found, jobs }, { queue, query }) {
    const { by = 'error', key, search } = query;
    const grouped = key !== undefined;
    return [
      crumbs([queue, links.queue(queue, { by: by === 'error' ? null : by })]),
      h('header.heading',
        h('', grouped ? h('h1.long', groupName(by, key)) : h('h1', 'Dead letters'),
          h('p.faint', grouped ? `${count(found.total, 'dead letter')} with this ${groupingName(by)}` : `${number(found.total)} in ${queue}`,
            search && ` that mention “${search}”`, found.total > 1 && ', oldest first')),
        bulkActions(queue, filterOf(query), found.total)),
      stoppedNotice(status), jobCards(jobs), readingNotes(found.reading, search),
      h('.toolbar', searchBox('Search errors, headers, bodies or an id'), span(query)),
      found.total > 0 && h('.card', histogram(found.histogram, hereWith), rows(queue, found.letters, grouped && by === 'error')),
      !found.total && found.reading.complete && h('.card', nothing(queue, query)),
      pager(found.total),
    ];
  },
};
