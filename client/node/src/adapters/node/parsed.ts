// The body of a request that a parser has consumed, made again from what the parser made.
import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { InvalidArgumentError } from '../../errors';
import type { Content } from '../../http/codings';

/** The members in which parsers leave their results. */
export interface Parsed {
  body?: unknown;
  file?: unknown;
  files?: unknown;
}

/** A file of multer's, or a part of @fastify/multipart's. */
interface Part {
  fieldname: string;
  originalname?: string;
  buffer?: Buffer;
  path?: string;
  type?: 'field' | 'file';
  filename?: string;
  value?: unknown;
  toBuffer?(): Promise<Buffer>;
}

const JSON_TYPE = 'application/json';
const FORM_TYPE = 'application/x-www-form-urlencoded';

function inexact(what: string, options?: ErrorOptions): Error {
  return new InvalidArgumentError(
    `the request cannot be fingerprinted, because ${what}: put idempotent() before the body parser (in Fastify, in onRequest)`, options);
}

function isObject(value: unknown): value is object {
  return typeof value === 'object' && value !== null;
}

function toJson(value: unknown): Buffer {
  return Buffer.from(JSON.stringify(value, (_, member: unknown) => {
    if (typeof member === 'bigint' || (typeof member === 'number' && !(Math.abs(member) <= Number.MAX_SAFE_INTEGER))) {
      throw inexact('its JSON holds a number past 2^53, which the parser may have rounded');
    }
    if (isObject(member) && Symbol.iterator in member && !Array.isArray(member)) throw inexact('the parser made more than JSON of it');
    return member;
  }));
}

/** Undoes the nesting of `a[b]=1`, and the grouping of `a=1&a=2`. */
function pairs(name: string, value: unknown): [string, string][] {
  if (!isObject(value)) return [[name, String(value)]];
  if (Array.isArray(value) && value.length > 1 && !value.some(isObject)) return value.map((each) => [name, String(each)]);
  return Object.entries(value).flatMap(([member, each]) => pairs(name ? `${name}[${member}]` : member, each));
}

async function digest(file: Part): Promise<string> {
  const hash = createHash('sha256');
  try {
    const bytes = file.buffer ?? (await file.toBuffer?.());
    if (bytes) hash.update(bytes);
    else for await (const chunk of createReadStream(file.path ?? '')) hash.update(chunk as Buffer);
  } catch (error) {
    throw inexact('an uploaded file can no longer be read', { cause: error });
  }
  return hash.digest('hex');
}

async function upload({ body, file, files }: Parsed & { body: object }): Promise<Buffer> {
  const found = { fields: new Map<string, unknown[]>(), files: new Map<string, unknown[]>() };
  const add = (to: Map<string, unknown[]>, name: string, value: unknown) => {
    if (!to.get(name)?.push(value)) to.set(name, [value]);
  };
  const parts = Object.values([file, isObject(files) && Object.values(files)].flat(2)).filter(isObject) as Part[];

  for (const [name, value] of Object.entries(body) as [string, unknown][]) {
    const values = [value].flat();
    if (values.every((each) => isObject(each) && 'fieldname' in each && 'fields' in each)) parts.push(...(values as Part[]));
    else if (values.some((each) => each instanceof Uint8Array)) throw inexact("the parser kept no file's name");
    else for (const pair of pairs(name, value)) add(found.fields, ...pair);
  }
  for (const part of parts) {
    if (part.type === 'field') add(found.fields, part.fieldname, part.value);
    else add(found.files, part.fieldname, [part.originalname ?? part.filename, await digest(part)]);
  }
  return toJson({ fields: Object.fromEntries(found.fields), files: Object.fromEntries(found.files) });
}

export async function reencode(parsed: Parsed, type: string | null): Promise<Content> {
  const { body } = parsed;
  const media = type?.split(';', 1)[0]?.trim().toLowerCase() ?? '';

  if (typeof body === 'string' || body instanceof Uint8Array) return [Buffer.from(body), type];
  if (body !== undefined && /^application\/json$|\+json$/.test(media)) return [toJson(body), JSON_TYPE];
  if (!isObject(body)) throw inexact('something has read its body, and left none');
  if (media === FORM_TYPE) return [Buffer.from(new URLSearchParams(pairs('', body)).toString()), FORM_TYPE];
  return [media.startsWith('multipart/') ? await upload({ ...parsed, body }) : toJson(body), JSON_TYPE];
}
