// Tests write parts as version 1.0 does in JSON. These translate for the SDK of version 0.3.

const defined = (object) => JSON.parse(JSON.stringify(object));

export function partTo03({ text, data, url, raw, filename, mediaType }) {
  if (text !== undefined) return { kind: 'text', text };
  if (data !== undefined) return { kind: 'data', data };
  return { kind: 'file', file: defined({ uri: url, bytes: raw, name: filename, mimeType: mediaType }) };
}

export function partFrom03({ kind, text, data, file }) {
  switch (kind) {
    case 'text':
      return { text };
    case 'data':
      return { data };
    case 'file':
      return defined({ url: file.uri, raw: file.bytes, filename: file.name, mediaType: file.mimeType });
    default:
      throw new Error(`version 0.3 has no part of the kind ${kind}`);
  }
}

export const textOf = (parts = []) => parts.map((part) => part.text ?? '').join('');

// Nothing fetches this address: files are passed on as references.
export const LINKED_FILE = { url: 'https://files.invalid/report.pdf', filename: 'report.pdf', mediaType: 'application/pdf' };
export const INLINE_FILE = { raw: Buffer.from([0, 1, 254, 255]).toString('base64'), filename: 'dot.png', mediaType: 'image/png' };
