// Fills dist/.  There is one build, in CommonJS, for both "import" and "require",
// so that a program which uses both has one set of error classes.
import { execFileSync } from 'node:child_process';
import { copyFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';

const here = (path) => new URL(path, import.meta.url);
const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');

rmSync(here('dist'), { recursive: true, force: true });
execFileSync(process.execPath, [tsc, ...process.argv.slice(2)], { cwd: here('.'), stdio: 'inherit' });
copyFileSync(here('../../sql/portable.sql'), here('dist/portable.sql'));
copyFileSync(here('../../LICENSE'), here('dist/LICENSE'));

// Browsers get the caller as ES modules, which also load without a bundler.
execFileSync(process.execPath, [tsc, '--project', 'src/caller'], { cwd: here('.'), stdio: 'inherit' });
writeFileSync(here('dist/browser/package.json'), '{"type": "module"}\n');
