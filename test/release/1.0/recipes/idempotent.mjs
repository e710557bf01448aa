// Run database work once for each idempotency key, with node-postgres.

/**
 * @param {import('pg').ClientBase} client one connection, not a Pool
 * @param {string} scope
 * @param {string} key
 * @param {string} operation
 * @param {string} payload the request's JSON text
 * @param {() => Promise<{status: number, body: Buffer}>} work writes through client
 * @returns {Promise<{outcome: string, status: number, body: Buffer}>}
 */
export async function runOnce(client, scope, key, operation, payload, work) {
  await client.query('BEGIN');
  try {
    const { rows } = await client.query(
      `SELECT outcome, token, status, body FROM idempotency.claim(
           $1, $2, idempotency.fingerprint($3::jsonb), operation => $4)`,
      [scope, key, payload, operation]);
    let { outcome, token, status, body } = rows[0];
    if (outcome === 'acquired') {
      ({ status, body } = await work());
      await client.query(
        'SELECT idempotency.complete($1, $2, $3, status => $4, body => $5)',
        [scope, key, token, status, body]);
    } else if (outcome !== 'replay') {
      status = { mismatch: 422, erased: 410 }[outcome] ?? 409;
      body = Buffer.alloc(0);
    }
    await client.query('COMMIT');
    return { outcome, status, body };
  } catch (error) {
    await client.query('ROLLBACK').catch(() => {}); // keep the first error
    throw error;
  }
}
